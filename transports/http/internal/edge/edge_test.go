package edge

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzDecodeResponse(f *testing.F) {
	f.Add([]byte("\x01\xc9\x01\x01\x08Location\x02/abody"))
	f.Add([]byte("\x01\xc8\x01\xff\xff\xff\xff\x0f"))
	f.Fuzz(func(t *testing.T, stored []byte) {
		if response, ok := DecodeResponse(stored); ok {
			again, ok := DecodeResponse(response.Encode())
			require.True(t, ok)
			assert.Equal(t, response, again)
		}
	})
}
