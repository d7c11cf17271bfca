package saga

import (
	"context"
	"fmt"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// Snapshot is an instance as its last step left it.
type Snapshot[S any] struct {
	ID     string
	State  S
	Status Status
	// Reason is the one given to Abort.
	Reason string
	// Stuck says that a message which it waits for is a dead letter, or was discarded as one.
	Stuck bool
}

// Load reads an instance from the bus's store, as for a page that shows an order's
// progress. It looks in the tenant of the context's caller, and waits for no step. It fails
// with the code message.NotFound if the instance has not started, or has been swept.
func (s *Saga[S]) Load(ctx context.Context, b *bus.Bus, id string) (Snapshot[S], error) {
	instance := sagas.Identity{Saga: s.definition.name, Tenant: message.CallerFrom(ctx).Tenant, ID: id}
	host := port.Of(b).SagaHost()
	if err := sagas.CheckID(id); err != nil {
		return Snapshot[S]{}, message.Errorf(message.InvalidArgument, "saga %s: the id %w", instance.Saga, err)
	}
	if host.Sagas() == nil {
		return Snapshot[S]{}, fmt.Errorf("saga %s: %w", instance.Saga, sagas.ErrNoKeeper)
	}
	var stored sagas.Stored
	var found bool
	err := host.AskStore(ctx, func(ctx context.Context) (err error) {
		err = host.Sagas().Ready(ctx)
		if err == nil {
			stored, found, err = host.Sagas().Read(ctx, instance.Key())
		}
		return err
	})
	if err != nil {
		return Snapshot[S]{}, err
	}
	if !found || stored.Status == sagas.Unstarted {
		return Snapshot[S]{}, message.Errorf(message.NotFound, "%s was not found", instance)
	}
	record, err := sagas.ReadRecord(stored.Record)
	if err != nil {
		return Snapshot[S]{}, fmt.Errorf("%s: decode its record: %w", instance, err)
	}
	snapshot := Snapshot[S]{ID: id, Status: Status(stored.Status), Reason: record.Reason, Stuck: stored.Stuck}
	err = decodeState(instance, stored.State, &snapshot.State)
	return snapshot, err
}
