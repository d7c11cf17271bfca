package inspect

import (
	"encoding/binary"
	"time"

	"github.com/gulobus/gulo/message"
)

// Field returns what a stored envelope holds if one of its fields has that value.
// Other envelopes may hold it by chance, so decode those that a [Query] finds.
func Field(value string) []byte {
	return append(binary.AppendUvarint(nil, uint64(len(value))), value...)
}

// ExpiryTag is what a stored envelope holds if it has an ExpiresAt.
var ExpiryTag = func() []byte {
	stored, _ := message.Envelope{ExpiresAt: time.Unix(1, 0)}.MarshalBinary() // that time encodes
	return stored[1:3]
}()

// Head decodes the fields that lie within the bytes which the row has.
func (r Row) Head() (head message.Envelope) {
	_ = head.UnmarshalBinary(r.Envelope) // it fills in fields until it meets the cut
	return head
}
