package bus

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

type claim = ambient.Claim[dedup.Change]

// run is one call of a handler, and the context that the handler gets. It is
// one allocation, which is most of what a plain Invoke costs.
type run struct {
	context.Context
	bus     *Bus
	handler *binding

	// What was asked.
	msg          message.Message
	key          string
	stream       *handler.Stream
	admitted     bool
	seal         *port.EdgeClaim
	delivery     *delivery
	tellReplayed *bool

	// claim is the handler's own, and edge the transport's if this run may seal it.
	claim, edge claim
	// parent is the run whose transaction this one joined.
	parent *run

	// What came of it.
	started, replayed bool
	reply             any
	storedReply       []byte

	// beginning is held while the transaction or the savepoint is made, which can take long.
	beginning sync.Mutex
	// ending is held while the state is committing.
	ending sync.Mutex
	// mu guards the rest, since a handler may use its context from many goroutines.
	mu sync.Mutex
	// envelope is most of a run's size, so an invoked message has none until it needs one.
	envelope *message.Envelope
	state    runState
	// tx is set once this run has begun its transaction or, if it has a parent, its savepoint.
	tx durability.Tx
	// turn is full while a run that joined this one has a savepoint, since savepoints cannot interleave.
	turn       chan struct{}
	afterwards []func()
	broken     error // why the transaction must not commit
	streamErr  error
	parcels    []parcel     // sent, and waiting for success
	nested     []completion // of the runs that joined this one and succeeded
}

type runState uint8

const (
	running runState = iota
	committing
	succeeded
	failed
)

var (
	_ ambient.Handling = (*run)(nil)
)

func (r *run) Value(key any) any {
	switch key.(type) {
	case ambient.HandlingKey:
		return r
	case handler.StreamKey:
		return r.stream
	}
	return r.Context.Value(key)
}

// runIn returns the run of this bus that work done in ctx belongs to. A context
// that outlives a successful run belongs to the run that it had joined, if any.
func (b *Bus) runIn(ctx context.Context) *run {
	r, _ := ctx.Value(ambient.HandlingKey{}).(*run)
	for ; r != nil && r.bus == b; r = r.parent {
		state := r.currentState()
		if state == committing {
			r.ending.Lock()
			state = r.currentState()
			r.ending.Unlock()
		}
		if state != succeeded {
			return r
		}
	}
	return nil
}

func (r *run) currentState() runState {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state
}

func (r *run) root() *run {
	for r.parent != nil {
		r = r.parent
	}
	return r
}

func (r *run) timeLimit() time.Duration {
	if r.handler.Timeout == 0 && r.delivery != nil {
		return r.delivery.worker.queue.options.HandlerTimeout
	}
	return r.handler.Timeout
}

// Envelope gives an invoked message its envelope only when someone asks.
func (r *run) Envelope() message.Envelope {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fullEnvelope().ID == "" {
		stamp(r.Context, r.envelope, r.handler.name)
	}
	return *r.envelope
}

func (r *run) fullEnvelope() *message.Envelope {
	if r.envelope == nil {
		r.envelope = &message.Envelope{Key: r.key}
	}
	return r.envelope
}

// stamp fills in what a new envelope takes from the context that sends it.
func stamp(ctx context.Context, envelope *message.Envelope, name string) {
	envelope.ID, envelope.Name = uuid.Must(uuid.NewV7()).String(), name
	envelope.Caller, envelope.SentAt = message.CallerFrom(ctx), time.Now()
	cause, _ := message.EnvelopeFrom(ctx)
	envelope.CausationID = cause.ID
	if envelope.CorrelationID == "" {
		envelope.CorrelationID = cause.CorrelationID
	}
	if envelope.CorrelationID == "" {
		envelope.CorrelationID = envelope.ID
	}
}

func (r *run) DeliveryID() string {
	if r.delivery != nil {
		return r.handler.operation + "\n" + r.delivery.MessageID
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
	root := r.root()
	root.mu.Lock()
	open := root.state == running
	if open {
		root.afterwards = append(root.afterwards, do)
	}
	root.mu.Unlock()
	if !open {
		do()
	}
}

func (r *run) OpenTx() durability.Tx {
	root := r.root()
	root.mu.Lock()
	defer root.mu.Unlock()
	return root.tx
}

func (r *run) Tx(ctx context.Context) (durability.Tx, error) {
	if !r.handler.Transactional {
		return nil, fmt.Errorf("handler %s asked for a transaction: register it with handlers.Transactional()", r.handler.operation)
	}
	return r.begin(ctx)
}

// begin returns the transaction, with a savepoint for this run and each joined run above it.
func (r *run) begin(ctx context.Context) (durability.Tx, error) {
	r.beginning.Lock()
	defer r.beginning.Unlock()
	r.mu.Lock()
	tx, state := r.tx, r.state
	r.mu.Unlock()
	if state != running {
		return nil, r.endedError()
	}
	if tx != nil {
		return tx, nil
	}

	if err := ctx.Err(); err != nil {
		return nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, r.bus.options.Durability.TransactionWait)
	defer cancel()
	var err error
	if r.parent == nil {
		if tx, err = r.bus.store.Begin(waiting, r.handler.Isolation); err != nil {
			if r.delivery != nil {
				return nil, refusal.Unavailable(err) // even if its time ran out: waiting for the store costs no attempt
			}
			return nil, storeFailure(ctx, err)
		}
	} else {
		if tx, err = r.parent.begin(ctx); err != nil {
			return nil, err
		}
		select {
		case r.parent.turn <- struct{}{}:
		case <-waiting.Done():
			return nil, storeFailure(ctx, fmt.Errorf("another handler that %s invoked is still using their transaction", r.parent.handler.operation))
		}
		if r.parent.currentState() != running {
			err = r.parent.endedError()
		} else {
			err = tx.Savepoint(ctx)
		}
		if err != nil {
			<-r.parent.turn
			return nil, err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tx, r.turn = tx, make(chan struct{}, 1)
	return tx, nil
}

func (r *run) endedError() error {
	return fmt.Errorf("handler %s has ended, but its context is still in use", r.handler.operation)
}

// storeFailure words a failed call to the store, unless it was the caller who gave up.
func storeFailure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return refusal.Unavailable(err)
}

// hold keeps what must wait for this run to succeed.
func (r *run) hold(parcels []parcel, completions []completion) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state != running {
		return r.endedError()
	}
	r.parcels, r.nested = append(r.parcels, parcels...), append(r.nested, completions...)
	return nil
}

// end stops the run from taking on anything more, and returns its transaction, which it forgets.
func (r *run) end(state runState) durability.Tx {
	r.beginning.Lock()
	defer r.beginning.Unlock()
	r.mu.Lock()
	tx := r.tx
	r.state, r.tx = state, nil
	r.mu.Unlock()
	if len(r.turn) > 0 {
		r.breakTransaction(fmt.Errorf("handler %s returned while a handler that it invoked was still writing", r.handler.operation))
	}
	return tx
}
