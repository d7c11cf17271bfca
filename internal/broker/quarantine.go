package broker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/gulobus/gulo/internal/retry"
)

// longestQuarantinePause bounds how long a message stays away from a silent destination.
const longestQuarantinePause = 30 * time.Second

// quarantine holds the destinations that are silent while their broker is up, such as a partition without enough
// replicas. All routes to a broker share one queue's workers, and such a destination's backlog would hold every one.
type quarantine struct {
	mu     sync.Mutex
	silent map[string]*silence
}

// silence is one destination's time in quarantine, during which one message at a time probes it.
type silence struct {
	failure  error
	failures int
	// probed is nil between probes, and is closed at the end of one.
	probed     chan struct{}
	probeBegan time.Time
}

// Publish runs a relay's publish, unless the destination has been silent and another
// message is finding out whether it still is. Then this one is put back, and frees its worker.
func (h *Host) Publish(ctx context.Context, destination string, publish func() error) error {
	probing, err := h.quarantine.admit(ctx, destination)
	if err != nil {
		return err
	}
	began := time.Now()
	if probing != nil {
		defer h.quarantine.endProbe(probing)
	}
	err = publish()
	outage, isOutage := errors.AsType[*retry.LaterError](err)
	switch {
	case isOutage && (probing != nil || time.Since(began) >= RetryInterval):
		if h.quarantine.add(destination, outage.Err, probing != nil) && h.Accepting.Err() == nil {
			h.Log.Warn("a destination does not confirm messages, which wait in the outbox", "destination", destination, "error", outage.Err)
		}
	case probing != nil:
		h.quarantine.remove(destination)
	}
	return err
}

// admit returns the destination's silence if the caller is to probe it.
func (q *quarantine) admit(ctx context.Context, destination string) (*silence, error) {
	for {
		q.mu.Lock()
		s := q.silent[destination]
		if s == nil || s.probed == nil {
			if s != nil {
				s.probed, s.probeBegan = make(chan struct{}), time.Now()
			}
			q.mu.Unlock()
			return s, nil
		}
		seen := *s
		q.mu.Unlock()
		select {
		case <-seen.probed:
			continue
		case <-time.After(RetryInterval - time.Since(seen.probeBegan)): // a young probe may yet succeed
		case <-ctx.Done():
		}
		pause := retry.Backoff(2*RetryInterval, longestQuarantinePause, seen.failures)
		return nil, &retry.LaterError{At: time.Now().Add(pause), Err: seen.failure}
	}
}

func (q *quarantine) endProbe(s *silence) {
	q.mu.Lock()
	defer q.mu.Unlock()
	close(s.probed)
	s.probed = nil
}

func (q *quarantine) add(destination string, failure error, byProbe bool) (isNew bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.silent[destination]
	if s == nil {
		q.silent[destination] = &silence{failure: failure, failures: 1}
		return true
	}
	if byProbe {
		s.failure, s.failures = failure, s.failures+1
	}
	return false
}

func (q *quarantine) remove(destination string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.silent, destination)
}
