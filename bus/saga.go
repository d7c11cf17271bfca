package bus

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/registry"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/message"
)

// bindStep refuses a saga that cannot work, and gives any other's handler its transaction.
func (b binder) bindStep(h *binding) {
	step := h.definition.Step
	h.Handler.ImplyTransaction()
	if step.Link != sagas.LinkReview {
		return
	}
	subject := "saga " + step.Saga
	for _, problem := range step.Problems {
		b.found.add(subject, problem)
	}
	if sagas.StoreOf(b.options.Store) == nil {
		b.found.add(subject, sagas.ErrNoKeeper)
	}
	b.found.addIf(h.Queue.Options.InMemory, "%s: its queue %q is InMemory, where a crash would lose its messages: give it another with saga.Queue", subject, h.Queue.Name)
}

// sagaHost is what sagas see of a bus.
type sagaHost struct {
	bus *Bus
	// store is nil unless the bus's keeps sagas.
	store sagas.Store
}

// registered returns each saga's handler of reviews, which speaks for the whole saga.
func (h *sagaHost) registered() (steps []*handler.Step) {
	if r := h.bus.routes.byName[sagas.ReviewName]; r != nil {
		for _, review := range r.sagaOnly {
			steps = append(steps, review.definition.Step)
		}
	}
	return steps
}

// open fails if there are sagas, and the store's schema is too old for them.
func (h *sagaHost) open(ctx context.Context) error {
	for _, step := range h.registered() {
		err := h.store.Ready(ctx)
		if err != nil {
			return fmt.Errorf("saga %s: %w", step.Saga, err)
		}
		for _, loss := range codec.Losses(step.State) {
			h.bus.observer.Log.Warn("part of a saga's state cannot be stored", "saga", step.Saga, "problem", loss)
		}
	}
	return nil
}

// start offers the number of stuck instances as a metric.
func (h *sagaHost) start() {
	if len(h.registered()) == 0 {
		return
	}
	h.bus.life.upkeep.Go(func(ctx context.Context) {
		defer h.bus.observer.WatchStuckSagas(h.countStuck)()
		<-ctx.Done()
	})
}

func (h *sagaHost) countStuck(ctx context.Context) map[string]int {
	var stuck map[string]int
	err := h.AskStore(ctx, func(ctx context.Context) (err error) {
		stuck, err = h.store.CountStuck(ctx)
		return err
	})
	if err != nil {
		return nil // a gap in the chart is truer than a zero
	}
	counts := map[string]int{}
	for _, step := range h.registered() {
		counts[step.Saga] = stuck[step.Saga]
	}
	return counts
}

func (h *sagaHost) Observer() *observe.Observer { return h.bus.observer }
func (h *sagaHost) Sagas() sagas.Store          { return h.store }
func (h *sagaHost) Store() durability.Store     { return h.bus.options.Store }

func (h *sagaHost) AskStore(ctx context.Context, call func(context.Context) error) error {
	return h.bus.runner.AskStore(ctx, call)
}

func (h *sagaHost) Handles(operation string) bool {
	rs := h.bus.routes
	return rs.byOperation[operation] != nil || rs.instances.Load().View().Standing(operation) == registry.Live
}

func (h *sagaHost) Envelop(ctx context.Context, msg message.Message) (envelope message.Envelope, err error) {
	route, err := h.stamp(ctx, msg, &envelope)
	if err == nil {
		err = encodeBody(msg, route, &envelope, h.bus.options.MaxMessageBytes)
	}
	return envelope, err
}

func (h *sagaHost) Address(ctx context.Context, command message.Message, options []any) ([]durability.Entry, error) {
	s := &sending{sagaTicket: h.bus.runner.CommandTicket(ctx)}
	for _, option := range options {
		option.(SendOption).applyToSend(s)
	}
	if s.outbox != nil {
		return nil, errors.New("an undo cannot have bus.Through")
	}
	route, err := h.stamp(ctx, command, &s.envelope)
	if err != nil {
		return nil, err
	}
	sends, err := h.bus.sender.address(command, route, s)
	return work.StoredEntries(sends), err
}

func (h *sagaHost) stamp(ctx context.Context, msg message.Message, envelope *message.Envelope) (*route, error) {
	route, err := h.bus.routes.of(reflect.TypeOf(msg))
	if err == nil {
		work.Stamp(ctx, envelope, route.name)
		observe.Inject(ctx, envelope)
	}
	return route, err
}
