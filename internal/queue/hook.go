package queue

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// failureHeader carries a storedError, as JSON, in the envelope of an OnDead hook's delivery.
const failureHeader = "gulo-failure"

// storedError is what is left of an error once it has been in the store.
type storedError struct {
	Text  string         `json:"text"`
	Coded *message.Error `json:"coded,omitempty"`
}

func (e *storedError) Error() string { return e.Text }

func (e *storedError) Unwrap() error {
	if e.Coded == nil {
		return nil
	}
	return e.Coded
}

// hookEntry returns the delivery to an OnDead hook that must be stored with a decision, or nil.
func (d *delivery) hookEntry(decided decision) *durability.Entry {
	if (decided.kind != port.Dead && decided.kind != port.Discarded) || decided.reason == ReasonMalformed {
		return nil
	}
	to := d.worker.queue.set.recipients[d.Handler]
	if to == nil || to.OnDead == nil {
		return nil
	}
	failure := storedError{Text: text.Storable(decided.err.Error(), maxErrorBytes)}
	failure.Coded, _ = errors.AsType[*message.Error](decided.err)
	encoded, _ := json.Marshal(failure) // strings and numbers always encode

	envelope := d.envelope
	envelope.ExpiresAt, envelope.Headers = time.Time{}, map[string]string{}
	maps.Copy(envelope.Headers, d.envelope.Headers)
	envelope.Headers[failureHeader] = string(encoded)
	stored, _ := envelope.MarshalBinary() // its times were read from this very form
	return &durability.Entry{Queue: to.Queue.Name, Name: d.Name, Handler: to.OnDead.Operation, MessageID: d.MessageID, Envelope: stored}
}

func hookKey(hook *durability.Entry) []byte {
	sum := sha256.Sum256([]byte("hook\n" + hook.Handler + "\n" + hook.MessageID))
	return sum[:]
}

// takeFailure reads what hookEntry added to an envelope, and removes it.
func takeFailure(envelope *message.Envelope) (failure *storedError, err error) {
	failure = &storedError{}
	err = json.Unmarshal([]byte(envelope.Headers[failureHeader]), failure)
	if err != nil {
		return nil, fmt.Errorf("decode the error for an OnDead hook: %w", err)
	}
	delete(envelope.Headers, failureHeader)
	return failure, nil
}

// hookedSettlement is a settlement with the hook's delivery that it commits with.
type hookedSettlement struct {
	durability.Settlement
	hook durability.Entry
}

func (s storeSource) writeHookedSettlements(ctx context.Context, hooked []hookedSettlement) ([]bool, error) {
	settlements, hooks := make([]durability.Settlement, len(hooked)), make([]durability.Entry, len(hooked))
	for i := range hooked {
		settlements[i], hooks[i] = hooked[i].Settlement, hooked[i].hook
	}
	set := s.queue.set
	start := set.config.Observer.Now()
	stillOurs, err := set.abilities.FollowUps.SettleWithFollowUps(ctx, settlements, hooks)
	set.config.Observer.Store(ctx, "settle", len(settlements), start, err)
	return stillOurs, err
}
