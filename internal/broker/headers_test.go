package broker

import (
	"strings"
	"testing"
	"time"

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
		sent.Baggage = sent.Headers["baggage"]
		header := Encode(sent)
		for name, values := range header {
			require.Regexp(t, `^[!-9;-~]+$`, name)
			require.Regexp(t, `^([!-~]([ -~]*[!-~])?)?$`, values[0], "a broker might change it")
		}
		reader := ReadHeaders(header)
		assert.Equal(t, sent, reader.Envelope(nil, Expectation{Trusted: true}))
		assert.Nil(t, reader.problem)
	})
}

func FuzzAnyHeaderLeavesAnEnvelopeThatCanBeStored(f *testing.F) {
	f.Add("Gulo-Sent-At", "9999-12-31T23:59:59-23:00")
	f.Add("gulo-headers", "%zz")
	f.Add("Idempotency-Key", `"open`)
	f.Fuzz(func(t *testing.T, name, value string) {
		_, err := ReadHeaders(Header{name: {value}}).Envelope(nil, Expectation{}).MarshalBinary()
		assert.NoError(t, err)
	})
}

func TestBaggageTravelsInItsStandardHeaderBesideASendersOwn(t *testing.T) {
	header := Encode(message.Envelope{Baggage: "plan=gold", Headers: map[string]string{"baggage": "two suitcases"}})
	assert.Equal(t, []string{"plan=gold"}, header["baggage"])
	got := ReadHeaders(header).Envelope(nil, Expectation{})
	assert.Equal(t, "plan=gold", got.Baggage)
	assert.Equal(t, "two suitcases", got.Headers["baggage"])

	assert.Equal(t, "a=1,b=2", ReadHeaders(Header{"Baggage": {"a=1", "b=2"}}).Envelope(nil, Expectation{}).Baggage)
}
