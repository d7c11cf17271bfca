package message_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gulobus/gulo/message"
)

// stored is version 1 of the format. Every later build must read it.
const stored = "\x01" +
	"\x0a\x02id" + "\x12\x0corders.place" + "\x1a\x10application/json" + "\x22\x03key" + "\x2a\x03ann" + "\x32\x04acme" +
	"\x3a\x05story" + "\x42\x05cause" + "\x4a\x05group" + "\x52\x06parent" + "\x5a\x05state" +
	"\xa2\x01\x02{}" + "\xaa\x01\x04\x01a\x00\xff" + "\xaa\x01\x02\x01b" +
	"\xb2\x01\x1e2026-01-02T03:04:05.000000006Z" + "\xba\x01\x142027-01-01T00:00:00Z"

func TestTheStoredFormNeverChanges(t *testing.T) {
	envelope := message.Envelope{
		ID: "id", Name: "orders.place", ContentType: "application/json", Body: []byte("{}"), Key: "key",
		Caller: message.Caller{ID: "ann", Tenant: "acme"}, CorrelationID: "story", CausationID: "cause", Group: "group",
		TraceParent: "parent", TraceState: "state", Headers: map[string]string{"b": "", "a": "\x00\xff"},
		SentAt: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), ExpiresAt: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	encoded, err := envelope.MarshalBinary()
	require.NoError(t, err)
	assert.Equal(t, stored, string(encoded))

	const laterField = "\xc2\x02\x03new"
	for _, data := range []string{stored, stored + laterField} {
		var decoded message.Envelope
		require.NoError(t, decoded.UnmarshalBinary([]byte(data)))
		assert.Equal(t, envelope, decoded)
	}
}

func TestMalformedEnvelopesAreRefused(t *testing.T) {
	for _, data := range []string{"", "\x02", "\x01\x02\x00", "\x01\x08\x01", "\x01\xaa\x01\x01\x05", "\x01\xb2\x01\x01x", stored[:len(stored)-1]} {
		assert.Error(t, new(message.Envelope).UnmarshalBinary([]byte(data)), "%q", data)
	}
}

func TestAnEnvelopeKeepsAnyBytes(t *testing.T) {
	text := rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) })
	moment := rapid.OneOf(rapid.Just(time.Time{}), rapid.Map(rapid.Int64(), func(n int64) time.Time { return time.Unix(0, n).UTC() }))
	rapid.Check(t, func(t *rapid.T) {
		e := message.Envelope{
			Body:    rapid.OneOf(rapid.Just([]byte(nil)), rapid.SliceOfN(rapid.Byte(), 1, 300)).Draw(t, "body"),
			Headers: rapid.OneOf(rapid.Just(map[string]string(nil)), rapid.MapOfN(text, text, 1, 5)).Draw(t, "headers"),
			SentAt:  moment.Draw(t, "sent"), ExpiresAt: moment.Draw(t, "expires"),
		}
		for _, field := range []*string{
			&e.ID, &e.Name, &e.ContentType, &e.Key, &e.Caller.ID, &e.Caller.Tenant, &e.CorrelationID, &e.CausationID, &e.Group, &e.TraceParent, &e.TraceState,
		} {
			*field = text.Draw(t, "field")
		}
		encoded, err := e.MarshalBinary()
		require.NoError(t, err)
		decoded := message.Envelope{Key: "left over", Headers: map[string]string{"left": "over"}}
		require.NoError(t, decoded.UnmarshalBinary(encoded))
		clear(encoded) // the envelope must not share them
		assert.Equal(t, e, decoded)
	})
}
