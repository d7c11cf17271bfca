package inspect

import (
	"hash/crc32"
	"math/rand/v2"
)

// A lease's token begins with a hash of the instance that holds it, so naming the holder costs no column and no write.
const randomBits = 40

// NewToken returns a fencing token for an instance's lease. holder may be empty.
func NewToken(holder string) int64 {
	if holder == "" {
		return rand.Int64()
	}
	return markOf(holder)<<randomBits | rand.Int64N(1<<randomBits)
}

// IsTokenOf reports whether that instance made the token. It errs for one instance in 8 million.
func IsTokenOf(token int64, holder string) bool { return token>>randomBits == markOf(holder) }

func markOf(holder string) int64 {
	return int64(crc32.ChecksumIEEE([]byte(holder))) & (1<<(63-randomBits) - 1)
}
