package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/manifest"
)

// Queues describes each durable queue, by name: those in the manifest, and any
// other that holds messages or is paused. In-memory queues are known only to their process.
func (a *Admin) Queues(ctx context.Context) ([]durability.QueueStats, error) {
	served, err := a.Manifest(ctx)
	if err != nil {
		return nil, err
	}
	queues, err := a.store.QueueStats(ctx)
	if err != nil {
		return nil, fmt.Errorf("count queued messages: %w", err)
	}
	_, snapshot, err := a.readRegistry(ctx)
	if err != nil && !errors.Is(err, ErrNoRegistry) {
		return nil, err
	}
	names := slices.Clone(snapshot.Paused)
	for _, queue := range served.Queues {
		if queue.Durable {
			names = append(names, queue.Name)
		}
	}
	for _, name := range names {
		if !slices.ContainsFunc(queues, func(q durability.QueueStats) bool { return q.Queue == name }) {
			queues = append(queues, durability.QueueStats{Queue: name})
		}
	}
	for i := range queues {
		queues[i].Paused = slices.Contains(snapshot.Paused, queues[i].Queue)
	}
	slices.SortFunc(queues, func(x, y durability.QueueStats) int { return cmp.Compare(x.Queue, y.Queue) })
	return queues, nil
}

// PauseQueue stops every instance from starting a queue's stored messages, within 2
// seconds and through restarts, until [Admin.ResumeQueue]. Those that are running finish,
// and sends go on. Pausing it twice is no error. It fails with [ErrNotFound] for a queue that
// [Admin.Queues] does not list, and with [ErrNoRegistry] on a store that cannot keep a pause.
func (a *Admin) PauseQueue(ctx context.Context, name string) error {
	return a.setPaused(ctx, name, true)
}

// ResumeQueue ends a pause, within 2 seconds. It fails as [Admin.PauseQueue] does, and not for a queue that is running.
func (a *Admin) ResumeQueue(ctx context.Context, name string) error {
	return a.setPaused(ctx, name, false)
}

func (a *Admin) setPaused(ctx context.Context, name string, paused bool) error {
	_, snapshot, err := a.readRegistry(ctx)
	if err != nil {
		return err
	}
	pauser, ok := ability.Find[durability.QueuePauser](a.store)
	if !ok {
		return fmt.Errorf("%w: the store is no durability.QueuePauser", ErrNoRegistry)
	}
	if !slices.Contains(snapshot.Paused, name) {
		err = a.needQueue(ctx, name)
		if err != nil {
			return err
		}
	}
	action := "resume"
	if paused {
		action = "pause"
	}
	err = a.auditedOne(ctx, action, "queue "+name, func() error { return pauser.SetQueuePaused(ctx, name, paused) })
	if err != nil {
		return fmt.Errorf("change the pause of queue %q: %w", name, err)
	}
	return nil
}

// needQueue asks the manifest first, since counting a queue that is in trouble can be slow.
func (a *Admin) needQueue(ctx context.Context, name string) error {
	served, err := a.Manifest(ctx)
	if err != nil || slices.ContainsFunc(served.Queues, func(q manifest.Queue) bool { return q.Durable && q.Name == name }) {
		return err
	}
	queues, err := a.Queues(ctx)
	if err != nil || slices.ContainsFunc(queues, func(q durability.QueueStats) bool { return q.Queue == name }) {
		return err
	}
	return fmt.Errorf("a stored queue named %q was %w", name, ErrNotFound)
}

// Activity counts how deliveries ended in the last span of time, by minute and
// queue, oldest first. Idle minutes are left out, and a store keeps one day.
func (a *Admin) Activity(ctx context.Context, span time.Duration) ([]durability.Activity, error) {
	if err := a.needEnvelopes(ctx); err != nil {
		return nil, err
	}
	activity, err := a.store.Activity(ctx, span)
	if err != nil {
		return nil, fmt.Errorf("read recent activity: %w", err)
	}
	return activity, nil
}

// QueueLevel is how far behind a queue was in one minute, as [durability.QueueStats] counts it.
type QueueLevel struct {
	Minute    time.Time     `json:"minute"`
	Queue     string        `json:"queue"`
	Ready     int           `json:"ready"`
	OldestAge time.Duration `json:"oldest_age_ns"`
}

// Levels returns the depth and age of the queues in the last span of time, oldest first. A running instance measures
// them once a minute, a queue with nothing ready is left out, and a store keeps one day. It fails with [ErrUnsupported].
func (a *Admin) Levels(ctx context.Context, span time.Duration) ([]QueueLevel, error) {
	if err := a.needRecords(ctx); err != nil {
		return nil, err
	}
	levels, err := a.inspection.Levels(ctx, span)
	if err != nil {
		return nil, fmt.Errorf("read the queues' levels: %w", err)
	}
	return each(levels, func(level inspect.Level) QueueLevel { return QueueLevel(level) }), nil
}
