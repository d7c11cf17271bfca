package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/registry"
)

// Start checks the whole configuration and reports every problem at once. It
// then migrates the store, joins the registry of instances, opens the transports'
// listeners and starts the workers. If it fails, it leaves nothing running.
// ctx bounds only the start. A bus starts once.
func (b *Bus) Start(ctx context.Context) error {
	life := b.life
	life.transition.Lock()
	defer life.transition.Unlock()
	if life.current() != phaseNew {
		return errors.New("the bus was started already")
	}
	b.setup.Lock()
	life.moveTo(phasePreparing)
	b.setup.Unlock()

	if err := check(b); err != nil {
		life.moveTo(phaseStopped)
		return err
	}
	if err := b.open(ctx); err != nil {
		cleanUp, cancel := context.WithTimeout(context.WithoutCancel(ctx), b.options.Durability.StoreTimeout)
		defer cancel()
		return errors.Join(err, b.stop(cleanUp))
	}
	life.moveTo(phaseReady)
	return nil
}

func (b *Bus) open(ctx context.Context) error {
	store := b.options.Store
	if store != nil {
		if err := store.PrepareEnvelopes(ctx); err != nil {
			return fmt.Errorf("prepare the store: %w", err)
		}
	}
	if err := b.queues.CheckLimits(ctx); err != nil {
		return err
	}
	if err := b.checkDeadLetterRetention(ctx); err != nil {
		return err
	}
	if err := b.sagas.open(ctx); err != nil {
		return err
	}
	if err := b.deduplicator.Start(ctx); err != nil {
		return err
	}
	instances, err := b.join(ctx)
	if err != nil {
		return err
	}
	b.routes.instances.Store(instances)
	warnAtStart(b)
	encoded, _ := json.Marshal(b.Manifest()) // strings and numbers always encode

	b.life.moveTo(phaseOpening)
	b.life.upkeep.Go(instances.Run)
	b.queues.Start(instances)
	if store != nil {
		b.life.upkeep.Go(b.sweepEnvelopes)
		b.sagas.start()
		if err := store.SaveManifest(ctx, encoded); err != nil {
			b.observer.Log.Warn("the manifest could not be stored for the console", "error", err)
		}
	}

	for _, transport := range b.declared.transports {
		if err := transport.Start(ctx); err != nil {
			return fmt.Errorf("start %s: %w", transport.Name(), err)
		}
		b.life.transports = append(b.life.transports, transport)
	}
	if err := instances.Confirm(ctx); err != nil {
		return err
	}
	b.queues.TakeOnStoredWork()
	if store != nil && b.options.Durability.DeadLetterRetention > 0 {
		b.life.upkeep.Go(b.sweepDeadLetters)
	}
	for _, schedule := range b.schedules {
		b.life.intake.Go(func(ctx context.Context) { schedule.run(ctx, b.sender) })
	}
	return nil
}

// join returns nil where the store has no registry of instances.
func (b *Bus) join(ctx context.Context) (*registry.Registry, error) {
	o, served := b.options, b.Manifest()
	if o.Store == nil {
		return nil, nil //nolint:nilnil // A nil Registry is usable.
	}
	instances, err := registry.Join(ctx, registry.Options{
		Store: o.Store, Build: o.Build, Manifest: served, Grace: o.Durability.HandlerGrace,
		StoreTimeout: o.Durability.StoreTimeout, Observer: b.observer, Changed: b.queues.WakeAll,
	})
	switch {
	case err != nil && !errors.Is(err, durability.ErrNeedsMigration):
		return nil, err
	case instances == nil && len(served.Retired) > 0:
		problem := fmt.Errorf("handlers.Retired, for %s, needs a store with a registry of instances", strings.Join(served.Retired, " and "))
		return nil, errors.Join(problem, err)
	case err != nil:
		b.observer.Log.Warn("this instance runs without the registry of instances, so a deploy that changes handlers can lose messages", "error", err)
	}
	return instances, nil
}
