package ambient

import (
	"cmp"
	"context"
	"sync"
)

// Subject is what ties a log line to a message. Any part may be unknown.
type Subject struct{ MessageID, Key, CorrelationID string }

// Trail is the context of one request or delivery. It gathers what the layers
// inside it learn of its subject, for the log lines that are written once they have returned.
type Trail struct {
	context.Context
	// Given is what was known at the start.
	Given Subject

	mu      sync.Mutex
	learned Subject
}

type trailKey struct{}

// Value lets [TrailFrom] find the trail.
func (t *Trail) Value(key any) any {
	if key == (trailKey{}) {
		return t
	}
	return t.Context.Value(key)
}

// TrailFrom returns the innermost trail, or nil, which the methods accept.
func TrailFrom(ctx context.Context) *Trail {
	trail, _ := ctx.Value(trailKey{}).(*Trail)
	return trail
}

// NoteKey keeps the first key that a policy finds, which is the outermost claim's.
func (t *Trail) NoteKey(key string) {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.learned.Key = cmp.Or(t.learned.Key, key)
	}
}

// NoteFailure keeps the last message to fail, which is the outermost.
func (t *Trail) NoteFailure(messageID, correlationID string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.learned.MessageID, t.learned.CorrelationID = messageID, correlationID
}

// Subject returns all that is known by now.
func (t *Trail) Subject() Subject {
	if t == nil {
		return Subject{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return Subject{
		MessageID:     cmp.Or(t.Given.MessageID, t.learned.MessageID),
		Key:           cmp.Or(t.learned.Key, t.Given.Key),
		CorrelationID: cmp.Or(t.Given.CorrelationID, t.learned.CorrelationID),
	}
}
