package work

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/message"
)

type claim = ambient.Claim[dedup.Change]

// run is one call of a handler, and the context that the handler gets. It is
// one allocation, which is most of what a plain call costs.
type run struct {
	context.Context
	runner  *Runner
	handler *Handler
	call    Call

	// claim is the handler's own, and edgeClaim the transport's if this run may seal it.
	claim, edgeClaim claim
	// parent is the run whose transaction this one joined.
	parent *run
	// members are the messages of a batch, if this run handles one.
	members []*member

	result      Result
	storedReply []byte
	start       atomic.Uint32
	// tallied says that a nested run has added itself to its transaction's tally.
	tallied bool

	// beginning is held while the transaction or the savepoint is opened, which can take long.
	beginning sync.Mutex
	// mu guards the rest, and call.Envelope, since a handler may use its context from many goroutines.
	mu    sync.Mutex
	state runState
	// committed is made by whoever waits for a committing run, and closed when the outcome is known.
	committed chan struct{}
	// effects and part are nil until they are needed.
	effects *effects
	part    *part
}

type runState uint8

const (
	running runState = iota
	committing
	succeeded
	failed
)

var _ ambient.Handling = (*run)(nil)

func (r *run) Value(key any) any {
	switch key.(type) {
	case ambient.HandlingKey:
		return r
	case handler.StreamKey:
		return r.call.Stream
	case handler.BatchKey:
		if r.members != nil {
			return r.memberContext
		}
		return nil
	}
	return r.Context.Value(key)
}

func innermostRun(ctx context.Context) *run {
	switch handling := ctx.Value(ambient.HandlingKey{}).(type) {
	case *run:
		return handling
	case memberView:
		return handling.run
	}
	return nil
}

// runOf returns the run on this bus that work done in ctx belongs to. A context
// that outlives a successful run belongs to the run that it had joined, if any.
func (runner *Runner) runOf(ctx context.Context) *run {
	for r := innermostRun(ctx); r != nil && r.runner == runner; r = r.parent {
		if r.stateAfterCommit() != succeeded {
			return r
		}
	}
	return nil
}

// Within reports whether ctx belongs to a run on this bus, and whether a queued message led to that.
func (runner *Runner) Within(ctx context.Context) (inRun, inDelivery bool) {
	r := runner.runOf(ctx)
	return r != nil, r != nil && r.DeliveryID() != ""
}

func (r *run) currentState() runState {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state
}

// stateAfterCommit waits for the outcome of a commit that is under way.
func (r *run) stateAfterCommit() runState {
	r.mu.Lock()
	if r.state != committing {
		defer r.mu.Unlock()
		return r.state
	}
	if r.committed == nil {
		r.committed = make(chan struct{})
	}
	committed := r.committed
	r.mu.Unlock()
	<-committed
	return r.currentState()
}

// moveTo takes a run out of the running state, after which nothing changes its effects or its part.
func (r *run) moveTo(state runState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state = state
	if r.committed != nil {
		close(r.committed)
		r.committed = nil
	}
}

func (r *run) endedError() error {
	return fmt.Errorf("handler %s has ended, but its context is still in use", r.handler.Operation)
}

func (r *run) root() *run {
	for r.parent != nil {
		r = r.parent
	}
	return r
}

func (r *run) timeLimit() time.Duration {
	if r.handler.Timeout == 0 && r.call.Delivery != nil {
		return r.call.Delivery.Timeout
	}
	return r.handler.Timeout
}

// Envelope serves message.EnvelopeFrom. An envelope is large, so an invoked message gets one only when someone asks.
func (r *run) Envelope() message.Envelope {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.call.Envelope == nil {
		r.call.Envelope = &message.Envelope{Key: r.call.Key}
	}
	if r.call.Envelope.ID == "" {
		Stamp(r.Context, r.call.Envelope, r.handler.MessageName)
	}
	return *r.call.Envelope
}

// Stamp fills in what a new envelope takes from the context that sends it.
func Stamp(ctx context.Context, envelope *message.Envelope, name string) {
	envelope.ID, envelope.Name = uuid.Must(uuid.NewV7()).String(), name
	envelope.Caller, envelope.SentAt = message.CallerFrom(ctx), time.Now()
	cause, _ := message.EnvelopeFrom(ctx)
	envelope.CausationID = cause.ID
	if envelope.CorrelationID == "" {
		envelope.CorrelationID = cause.CorrelationID
	}
	if envelope.CorrelationID != "" {
		return
	}
	envelope.CorrelationID = envelope.ID
	if request := ambient.TrailFrom(ctx); request != nil {
		envelope.CorrelationID = cmp.Or(request.Given.CorrelationID, envelope.ID)
	}
}

// Observer serves handlers.Logger.
func (r *run) Observer() *observe.Observer { return r.runner.Observer }

func (r *run) DeliveryID() string {
	if r.call.Delivery != nil {
		return r.handler.Operation + "\n" + r.call.Delivery.MessageID
	}
	if outer, ok := r.Context.Value(ambient.HandlingKey{}).(ambient.Handling); ok {
		return outer.DeliveryID()
	}
	return ""
}

func (r *run) Transaction() any {
	if root := r.root(); root.handler.Transactional {
		return root
	}
	return nil
}

func (r *run) AfterTransaction(do func()) {
	err := r.root().record(func(e *effects) { e.afterwards = append(e.afterwards, do) })
	if err != nil {
		do()
	}
}
