package fingerprint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
)

const (
	tagNull        = 'n'
	tagTrue        = 't'
	tagFalse       = 'f'
	tagNumber      = '#'
	tagString      = 's'
	tagBytes       = 'b'
	tagDigest      = 'h'
	tagParameter   = 'p'
	tagMessageName = 'm'
	tagMessage     = 'w'

	// maxInlineObject is part of the encoding. Digesting larger objects keeps
	// the sorting of nested ones from copying the same bytes at every level.
	maxInlineObject = 1024

	maxDepth       = 1000
	maxPooledBytes = 64 << 10
)

var errTooDeep = fmt.Errorf("it is cyclic, or nested more than %d levels deep", maxDepth)

// An encoder accumulates the canonical bytes of one value.
type encoder struct {
	buf      []byte
	scratch  []byte   // never held across a nested value
	members  []member // a stack, shared by the objects that are open
	depth    int
	anyDepth int
}

// A member is buf[start:end], ordered by number and then by buf[start:keyEnd].
type member struct {
	number             int32
	start, keyEnd, end int
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

func newEncoder() *encoder { return encoders.Get().(*encoder) }

func (e *encoder) release() {
	if cap(e.buf) > maxPooledBytes || cap(e.scratch) > maxPooledBytes {
		return
	}
	*e = encoder{buf: e.buf[:0], scratch: e.scratch[:0], members: e.members[:0]}
	encoders.Put(e)
}

func (e *encoder) enter() error {
	if e.depth++; e.depth > maxDepth {
		return errTooDeep
	}
	return nil
}

func (e *encoder) leave() { e.depth-- }

func (e *encoder) tag(tag byte) { e.buf = append(e.buf, tag) }

func appendSized[T string | []byte](buf []byte, tag byte, content T) []byte {
	buf = binary.AppendUvarint(append(buf, tag), uint64(len(content)))
	return append(buf, content...)
}

// prefixLength inserts the length of buf[start:] before it.
func (e *encoder) prefixLength(start int) {
	var length [binary.MaxVarintLen64]byte
	n := binary.PutUvarint(length[:], uint64(len(e.buf)-start))
	e.buf = slices.Insert(e.buf, start, length[:n]...)
}

// sortMembers pops members[first:], which fill the end of buf, and rewrites
// them in order. Equal members keep their order.
func (e *encoder) sortMembers(first int) {
	members := e.members[first:]
	e.members = e.members[:first]
	compare := func(a, b member) int {
		return cmp.Or(cmp.Compare(a.number, b.number), bytes.Compare(e.buf[a.start:a.keyEnd], e.buf[b.start:b.keyEnd]))
	}
	if slices.IsSortedFunc(members, compare) {
		return
	}
	start := members[0].start
	slices.SortFunc(members, func(a, b member) int { return cmp.Or(compare(a, b), a.start-b.start) })
	e.scratch = e.scratch[:0]
	for _, m := range members {
		e.scratch = append(e.scratch, e.buf[m.start:m.end]...)
	}
	copy(e.buf[start:], e.scratch)
}

func (e *encoder) openObject() (start int) {
	e.tag('{')
	return len(e.buf) - 1
}

func (e *encoder) closeObject(start int) {
	e.tag('}')
	if len(e.buf)-start > maxInlineObject {
		digest := sha256.Sum256(e.buf[start:])
		e.buf = append(append(e.buf[:start], tagDigest), digest[:]...)
	}
}
