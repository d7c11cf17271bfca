package durability

import (
	"context"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/sweep"
	"github.com/gulobus/gulo/telemetry"
)

// Deduplicator is a claim engine with its sweeper: all that guarding a server
// needs where there is no bus. Give its Engine to the HTTP middleware or the
// gRPC interceptors. The zero value has deduplication off: make one with [NewDeduplicator].
type Deduplicator struct {
	engine  *dedup.Engine
	sweeper *sweep.Sweeper
	invalid error
}

// NewDeduplicator returns a Deduplicator that keeps claims in store, and never closes
// it. Without a store or options.EnableMessageDeduplication it does nothing, and its
// engine accepts no policy. [Deduplicator.Start] reports problems with the options.
func NewDeduplicator(store dedup.Store, options Options, observed telemetry.Options) *Deduplicator {
	d := &Deduplicator{invalid: options.Validate()}
	if !options.EnableMessageDeduplication || store == nil {
		return d
	}
	d.engine = dedup.NewEngine(store, dedup.EngineOptions{
		Window:          options.DeduplicationWindow,
		Lease:           options.Lease,
		StoreTimeout:    options.StoreTimeout,
		MaxWaitingCalls: options.MaxWaitingCalls,
		MaxReplyBytes:   options.MaxReplyBytes,
		Telemetry:       observed,
	})
	d.sweeper = sweep.New("claims", store.SweepClaims, options.SweepInterval, observe.New(observed))
	return d
}

// Engine returns the claim engine, or nil while deduplication is off.
func (d *Deduplicator) Engine() *dedup.Engine { return d.engine }

// Start prepares the store, and starts the engine and the sweeper. Call it before
// serving. It fails if the options are invalid, or if the store cannot be reached or
// migrated. ctx bounds only the start.
func (d *Deduplicator) Start(ctx context.Context) error {
	if d.invalid != nil || d.engine == nil {
		return d.invalid
	}
	if err := d.engine.Start(ctx); err != nil {
		return err
	}
	d.sweeper.Start()
	return nil
}

// Stop stops the sweeper, and waits until ctx ends for claims in hand to be
// settled. Call it after the server has stopped, and before closing the store. It fails
// if any is left unsettled. Such a claim stays until its lease lapses, as after a crash.
func (d *Deduplicator) Stop(ctx context.Context) error {
	if d.engine == nil {
		return nil
	}
	d.sweeper.Stop()
	return d.engine.Stop(ctx)
}
