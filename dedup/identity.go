package dedup

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"

	"github.com/gulobus/gulo/message"
)

const keyPrefixSize = 8

// ID is a claim's primary key: the [KeyPrefix] of the client's key, then the
// claim's identity, a SHA-256 of tenant, caller, operation, key and, under a
// default Idempotent policy, the request's fingerprint.
type ID [keyPrefixSize + sha256.Size]byte

// KeyPrefix returns the bytes that begin the ID of every claim made with key.
// They let a store find a key through its primary index, with no second index to write.
func KeyPrefix(key string) []byte {
	sum := hashKey(key)
	return sum[:keyPrefixSize]
}

func hashKey(key string) [sha256.Size]byte {
	var short [64]byte // keeps most keys off the heap
	return sha256.Sum256(append(short[:0], key...))
}

// String returns the ID in hexadecimal.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText returns the ID in hexadecimal.
func (id ID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText reads an ID in hexadecimal.
func (id *ID) UnmarshalText(text []byte) error {
	decoded, err := hex.AppendDecode(nil, text)
	if err != nil || len(decoded) != len(id) {
		return fmt.Errorf("claim id %q is not %d hexadecimal digits", text, 2*len(id))
	}
	*id = ID(decoded)
	return nil
}

// identify returns the ID of a call's claim. Its results are stored data.
func (g *Guard) identify(caller message.Caller, key string, fingerprint []byte) (id ID) {
	var sum [sha256.Size]byte
	if g.rules.AcrossCallers {
		// One part fewer, so that it is never the identity of an anonymous caller.
		sum = hashParts(caller.Tenant, g.scope, key, string(fingerprint))
	} else {
		sum = hashParts(caller.Tenant, caller.ID, g.scope, key, string(fingerprint))
	}
	prefix := hashKey(key)
	copy(id[:keyPrefixSize], prefix[:])
	copy(id[keyPrefixSize:], sum[:])
	return id
}

// hashParts puts each part's length before it, so that no two lists hash alike.
// Its results are stored data.
func hashParts(parts ...string) [sha256.Size]byte {
	joined := make([]byte, 0, 256)
	for _, part := range parts {
		joined = append(binary.BigEndian.AppendUint32(joined, uint32(len(part))), part...)
	}
	return sha256.Sum256(joined)
}
