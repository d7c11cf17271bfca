package gulonats

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/message"
)

func FuzzHeadersCarryAnyText(f *testing.F) {
	f.Add("ann", "name", "value")
	f.Add(" =?utf-8?b?YQ==?=", "gulo-id", "\r\n\x00\xff ")
	f.Fuzz(func(t *testing.T, caller, name, value string) {
		sent := message.Envelope{
			ID: "1", Name: "n", Caller: message.Caller{ID: caller, Tenant: value}, SentAt: time.Unix(1, 2).UTC(),
			Headers: map[string]string{strings.ToLower(name): value},
		}
		msg := encode("subject", sent)
		for name, values := range msg.Header {
			require.Regexp(t, `^[!-9;-~]+$`, name)
			require.Regexp(t, `^([!-~]([ -~]*[!-~])?)?$`, values[0], "NATS would change it")
		}
		reader := readHeaders(msg.Header)
		assert.Equal(t, sent, reader.envelope(nil, expectation{trusted: true}))
		assert.Nil(t, reader.problem)
	})
}

func FuzzAnyHeaderLeavesAnEnvelopeThatCanBeStored(f *testing.F) {
	f.Add("Gulo-Sent-At", "9999-12-31T23:59:59-23:00")
	f.Add("gulo-headers", "%zz")
	f.Add("Idempotency-Key", `"open`)
	f.Fuzz(func(t *testing.T, name, value string) {
		_, err := readHeaders(nats.Header{name: {value}}).envelope(nil, expectation{}).MarshalBinary()
		assert.NoError(t, err)
	})
}
