package bus

import (
	"context"
	"errors"
	"sync"
	"time"
)

const healthTimeout = 2 * time.Second

// Health says whether an instance should be kept, and whether it should get traffic.
type Health struct {
	// Live holds from Start until Stop has finished. An outage of a store or a
	// broker does not end it, since a restart would mend nothing.
	Live bool `json:"live"`
	// Ready holds while the bus has started, has not begun to stop, and can reach its stores and transports.
	Ready bool `json:"ready"`
	// Checks has an entry for each store and transport. The one named
	// "notifications" does not count toward Ready, since polling covers for it.
	Checks []Check `json:"checks"`
}

// Check is the state of one thing that a bus depends on.
type Check struct {
	Name string `json:"name"`
	// Error is empty if all is well. It may name hosts, so show it only to operators.
	Error string `json:"error,omitempty"`
}

// Health asks the stores and transports, and waits at most 2 seconds for them.
func (b *Bus) Health(ctx context.Context) Health {
	now, store := b.life.current(), b.options.Store
	health := Health{Live: now != phaseNew && now != phaseStopped, Ready: now == phaseReady}
	if !health.Ready {
		return health
	}

	var probes []func(context.Context) error
	add := func(name string, probe func(context.Context) error) {
		health.Checks, probes = append(health.Checks, Check{Name: name}), append(probes, probe)
	}
	if store != nil {
		add("store", store.Ping)
	}
	if b.claimStore != nil && !b.runner.ClaimsInStore {
		add("claim store", b.claimStore.Ping)
	}
	for _, transport := range b.declared.transports {
		add(transport.Name(), transport.Health)
	}

	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	errs := make([]error, len(probes))
	var wg sync.WaitGroup
	for i, probe := range probes {
		wg.Go(func() {
			errs[i] = probe(ctx)
			if errs[i] != nil {
				health.Checks[i].Error = errs[i].Error()
			}
		})
	}
	wg.Wait()
	health.Ready = errors.Join(errs...) == nil && b.life.current() == phaseReady

	if store != nil {
		notifications := Check{Name: "notifications"}
		if err := b.queues.NotificationsError(); err != nil {
			notifications.Error = err.Error()
		}
		health.Checks = append(health.Checks, notifications)
	}
	return health
}
