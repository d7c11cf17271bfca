package registry

import (
	"context"
	"sync"
	"time"

	"github.com/gulobus/gulo/internal/pause"
)

// retention is how long a handler stays registered while no instance has it.
const retention = 7 * 24 * time.Hour

// Run keeps the heartbeat and the view going until ctx ends, and then marks the
// instance as stopped. End ctx after the last handler, and before closing the store.
func (r *Registry) Run(ctx context.Context) {
	if r == nil {
		return
	}
	// On SQLite a handler's transaction holds up the heartbeat, and must not hold up the reads.
	var loops sync.WaitGroup
	loops.Go(func() { r.repeat(ctx, r.self.HeartbeatInterval, r.heartbeatStep()) })
	r.repeat(ctx, min(r.self.HeartbeatInterval, longestPollInterval), r.Refresh)
	loops.Wait()
	r.leave(ctx)
}

// repeat logs only the first of a series of failures.
func (r *Registry) repeat(ctx context.Context, interval time.Duration, step func(context.Context) error) {
	for failing := false; pause.For(ctx, interval); {
		err := step(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			r.log.WarnContext(ctx, "the registry of instances is out of reach, so this instance goes on with what it read last", "error", err)
		}
		failing = err != nil
	}
}

// heartbeatStep returns the step that beats, reads the others' heartbeats, and tidies up.
func (r *Registry) heartbeatStep() func(context.Context) error {
	lastBeat := time.Now()
	return func(ctx context.Context) error {
		wasSilent := time.Since(lastBeat) > missedHeartbeats*r.self.HeartbeatInterval
		err := r.beat(ctx, wasSilent)
		if err != nil {
			return err
		}
		lastBeat = time.Now()
		err = r.refresh(ctx, always)
		if err == nil && r.IsJudge() {
			r.forgetReplaced(ctx)
			r.forgetExpired(ctx)
		}
		return err
	}
}

// beat registers afresh after a silence, since that moves the revision and so tells the others at once.
func (r *Registry) beat(ctx context.Context, wasSilent bool) error {
	if !wasSilent {
		ctx, cancel := context.WithTimeout(ctx, r.options.StoreTimeout)
		defer cancel()
		found, err := r.store.Heartbeat(ctx, r.self.ID)
		if err != nil || found {
			return err
		}
	}
	return r.register(ctx)
}

func (r *Registry) register(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.options.StoreTimeout)
	defer cancel()
	declared := r.declared.Load()
	return r.store.RegisterInstance(ctx, declared.instance, declared.manifest)
}

func (r *Registry) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.options.StoreTimeout)
	defer cancel()
	err := r.store.StopInstance(ctx, r.self.ID)
	if err != nil {
		r.log.WarnContext(ctx, "this instance could not record its stop, so others will count it as live for the grace", "error", err)
	}
}

// forgetReplaced deletes the instances that have been gone for the grace, and
// whose manifest another has had since. That changes nobody's view.
func (r *Registry) forgetReplaced(ctx context.Context) {
	snapshot := r.knowledge.Load().snapshot
	cutoff, last := snapshot.Now.Add(-r.options.Grace), snapshot.lastSeenByManifest()
	var replaced []string
	for _, instance := range snapshot.Instances {
		if instance.SeenAt.Before(cutoff) && !snapshot.Running(instance) && last[instance.ManifestID].ID != instance.ID {
			replaced = append(replaced, instance.ID)
		}
	}
	r.forget(ctx, replaced, cutoff)
}

// forgetExpired deletes the instances that have been gone for the retention, and logs the handlers that go with them.
func (r *Registry) forgetExpired(ctx context.Context) {
	snapshot := r.knowledge.Load().snapshot
	cutoff := snapshot.Now.Add(-max(retention, r.options.Grace))
	var expired []string
	for _, instance := range snapshot.Instances {
		if instance.SeenAt.Before(cutoff) {
			expired = append(expired, instance.ID)
		}
	}
	if r.forget(ctx, expired, cutoff) == 0 {
		return
	}
	remaining := snapshot.without(cutoff).View()
	for _, handler := range snapshot.View().Handlers() {
		if remaining.Standing(handler.Operation) == Unknown {
			r.log.WarnContext(ctx, "no instance has had a handler for 7 days, so it gets no more deliveries", "operation", handler.Operation)
		}
	}
}

func (r *Registry) forget(ctx context.Context, ids []string, seenBefore time.Time) (forgotten int) {
	if len(ids) == 0 {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, r.options.StoreTimeout)
	defer cancel()
	forgotten, err := r.store.ForgetInstances(ctx, ids, seenBefore)
	if err != nil {
		r.log.DebugContext(ctx, "old instances stay in the registry for now", "error", err)
	}
	return forgotten
}
