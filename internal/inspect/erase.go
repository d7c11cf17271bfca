package inspect

import (
	"context"
	"encoding/json"

	"github.com/gulobus/gulo/message"
)

// Owner is a whole tenant, or one caller of it. A service without tenants has the empty one.
type Owner struct{ Tenant, Caller string }

// Owns reports whether a message from that caller is the owner's.
func (o Owner) Owns(caller message.Caller) bool {
	return caller.Tenant == o.Tenant && (o.Caller == "" || caller.ID == o.Caller)
}

// InSagaRecord returns bytes that the record of each of the owner's instances holds, and of no other in its tenant.
func (o Owner) InSagaRecord() []byte {
	if o.Caller == "" {
		return []byte(`{`)
	}
	quoted, _ := json.Marshal(o.Caller) // a string always encodes
	return append([]byte(`"caller":`), quoted...)
}

// Tally counts what an erasure took, and what it left because that is still under way.
type Tally struct{ Erased, UnderWay int }

// ReplyEraser is the ability of a dedup.Store that can forget what its claims answer.
type ReplyEraser interface {
	// EraseReplies makes the owner's claims with a reply into dedup.StateDone, and
	// gives those that failed [ErasedFailure]. The owner is spelled as a dedup.Label.
	EraseReplies(ctx context.Context, owner Owner, dryRun bool) (Tally, error)
}

// ErasedFailure is the stored error of a failed claim after an erasure.
var ErasedFailure, _ = json.Marshal(&message.Error{
	Code: message.FailedPrecondition, Reason: "ERASED", Text: "the request failed after it had an effect, and its error has been erased",
})

// ErasedSagaRecord is a sagas.Record with only Erased set.
const ErasedSagaRecord = `{"erased":true}`
