package registry

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/gulobus/gulo/durability"
)

// readMode says when a read fetches the whole roster. Heartbeats leave the revision alone, so only always sees them.
type readMode int

const (
	ifRevised readMode = iota
	always
)

// Refresh returns once the view holds every instance that had joined when it was
// called. Concurrent calls share their reads. After an error the view is as it was.
func (r *Registry) Refresh(ctx context.Context) error {
	if r == nil {
		return nil
	}
	return r.refresh(ctx, ifRevised)
}

func (r *Registry) refresh(ctx context.Context, mode readMode) error {
	changed, err := r.read(ctx, mode)
	if changed && r.options.Changed != nil {
		r.options.Changed()
	}
	return err
}

func (r *Registry) read(ctx context.Context, mode readMode) (changed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.options.StoreTimeout)
	defer cancel()

	begunBeforeCall := r.readsBegun.Load()
	select {
	case r.reading <- struct{}{}:
		defer func() { <-r.reading }()
	case <-ctx.Done():
		return false, fmt.Errorf("read the registry of instances: %w", ctx.Err())
	}
	if mode == ifRevised && r.lastGoodRead > begunBeforeCall {
		return false, nil
	}

	number := r.readsBegun.Add(1)
	changed, err = r.readLocked(ctx, mode)
	if err != nil {
		return false, fmt.Errorf("read the registry of instances: %w", err)
	}
	r.lastGoodRead = number
	return changed, nil
}

func (r *Registry) readLocked(ctx context.Context, mode readMode) (changed bool, err error) {
	previous := r.knowledge.Load()
	if mode == ifRevised {
		revision, err := r.store.RegistryRevision(ctx)
		if err != nil || revision == previous.snapshot.Revision {
			return false, err
		}
	}

	askedAt := time.Now()
	snapshot, err := r.manifests.read(ctx, r.store)
	if err != nil {
		return false, err
	}
	for _, problem := range snapshot.unreadable {
		r.log.WarnContext(ctx, "an instance's manifest cannot be read, so its handlers get no deliveries from this one", "error", problem)
	}
	r.heartbeats.observe(snapshot.Roster, r.self.ID, r.options.Grace)
	known := &knowledge{
		snapshot: snapshot,
		view:     newView(snapshot, r.declared.Load().instance.ManifestID, r.heartbeats.horizon, r.heartbeats.mayJudge),
		mayJudge: r.heartbeats.mayJudge,
		isJudge:  r.heartbeats.mayJudge && snapshot.oldestRunning() == r.self.ID,
		askedAt:  askedAt,
	}
	if previous != nil && reflect.DeepEqual(known.view, previous.view) {
		known.view = previous.view
	}
	r.knowledge.Store(known)
	return previous == nil || known.differsFrom(previous), nil
}

func (k *knowledge) differsFrom(other *knowledge) bool {
	return k.view != other.view || k.mayJudge != other.mayJudge || k.isJudge != other.isJudge || !slices.Equal(k.snapshot.Paused, other.snapshot.Paused)
}

// longestGap is the longest pause between heartbeats that does not break them.
func longestGap(grace time.Duration) time.Duration { return grace / 2 }

// heartbeatHistory follows this instance's own row from read to read.
type heartbeatHistory struct {
	lastSeen, unbrokenSince time.Time
	everBroken, mayJudge    bool
	// horizon is the start of the grace: whoever was seen since is live. An outage
	// ages every heartbeat, so after a break it stands still until mayJudge is set again.
	horizon time.Time
}

func (h *heartbeatHistory) observe(roster durability.Roster, id string, grace time.Duration) {
	seen := h.lastSeen
	for _, instance := range roster.Instances {
		if instance.ID == id {
			seen = instance.SeenAt
		}
	}
	switch {
	case h.horizon.IsZero():
		h.unbrokenSince = roster.Now
	case seen.Sub(h.lastSeen).Abs() > longestGap(grace), roster.Now.Sub(seen) > longestGap(grace):
		h.unbrokenSince, h.everBroken = roster.Now, true
	}
	h.lastSeen = seen
	h.mayJudge = seen.Sub(h.unbrokenSince) >= grace
	if h.mayJudge || !h.everBroken {
		h.horizon = roster.Now.Add(-grace)
	}
}
