package display

import (
	"maps"
	"slices"
	"time"

	"github.com/gulobus/gulo/message"
)

// Field is a named value.
type Field struct{ Name, Value string }

// Envelope lists what travels with a message's body, leaving out what is unset.
func Envelope(e message.Envelope) []Field {
	at := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return Time(t)
	}
	fields := slices.DeleteFunc([]Field{
		{"Message id", e.ID},
		{"Key", e.Key},
		{"Caller", e.Caller.ID},
		{"Tenant", e.Caller.Tenant},
		{"Group", e.Group},
		{"Correlation id", e.CorrelationID},
		{"Causation id", e.CausationID},
		{"Trace parent", e.TraceParent},
		{"Trace state", e.TraceState},
		{"Sent", at(e.SentAt)},
		{"Expires", at(e.ExpiresAt)},
		{"Content type", e.ContentType},
	}, func(f Field) bool { return f.Value == "" })
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		fields = append(fields, Field{"Header " + name, e.Headers[name]})
	}
	return fields
}
