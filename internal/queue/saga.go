package queue

import (
	"context"

	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// keptForSaga turns the discard of a message that a saga waits for into a dead letter, so that its instance shows as stuck.
func (d *delivery) keptForSaga(decided decision) decision {
	if decided.kind != port.Discarded {
		return decided
	}
	_, link, linked := sagas.ParseTicket(d.Ticket)
	sagaRetired := decided.reason == reasonRetired && link != sagas.LinkCommand
	if (linked || d.routedStep() != nil) && !sagaRetired {
		decided.kind = port.Dead
	}
	return decided
}

// routedStep returns the message's recipient if that is a saga's step which its sender may not have known of.
func (d *delivery) routedStep() *Recipient {
	to := d.worker.queue.set.recipients[d.Handler]
	if to == nil || to.Handler == nil || !to.Handler.Step.Has(sagas.LinkStep) {
		return nil
	}
	return to
}

// linkToSaga gives a step's message that is about to die its instance's ticket. It reports false if the bus stopped first.
func (d *delivery) linkToSaga(decided decision) bool {
	if decided.kind != port.Dead || decided.unadmitted { // a sender who is refused must have no way to touch an instance
		return true
	}
	instance, found := d.locate()
	set := d.worker.queue.set
	ctx := set.config.Upkeep.Context()
	for tries := 1; found; tries++ {
		err := set.withStoreTimeout(ctx, func(ctx context.Context) error {
			return set.config.SagaHost.Sagas().Link(ctx, sagas.Ask{Key: instance.Key(), Identity: instance, Queue: d.routedStep().Queue.Name, Receipt: d.Receipt})
		})
		if err == nil {
			break
		}
		patient := pauseAfter(ctx, tries)
		if !patient {
			return false
		}
	}
	return true
}

// locate finds no instance for a message that has one already, or that is too broken to name one.
func (d *delivery) locate() (instance sagas.Identity, found bool) {
	to := d.routedStep()
	if _, _, linked := sagas.ParseTicket(d.Ticket); linked || to == nil {
		return instance, false
	}
	defer func() { _ = recover() }() // the same panic has been logged as the message's failure
	msg, err := d.decode(to)
	if err != nil {
		return instance, false
	}
	instance, err = to.Handler.Step.Locate(message.WithCaller(d.ctx, d.envelope.Caller), msg)
	return instance, err == nil
}
