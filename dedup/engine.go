package dedup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/batch"
	"github.com/gulobus/gulo/internal/lease"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/setting"
	"github.com/gulobus/gulo/telemetry"
)

// EngineOptions configures an [Engine]. durability.Options explains each field and gives its default.
type EngineOptions struct {
	Window          time.Duration
	Lease           time.Duration
	StoreTimeout    time.Duration
	MaxWaitingCalls int
	MaxReplyBytes   int
	Telemetry       telemetry.Options
}

// Engine runs the life of every claim in one process. A bus has one of its own.
// Without a bus, use durability.NewDeduplicator, which adds the sweeper.
type Engine struct {
	store    Store
	options  EngineOptions
	observer *observe.Observer
	writes   *batch.Batcher[Change, Answer]
	leases   *lease.Keeper[*claim]
	backlog  *backlog
	// singleWriter is nil for a store whose transactions block no other write.
	singleWriter SingleWriter

	mu sync.Mutex
	// claims holds those that this process is asking for, running or settling.
	claims map[ID]*claim
	open   bool

	stopBackground context.CancelFunc
	background     sync.WaitGroup
}

// NewEngine returns an engine that refuses every guarded call until it is started.
func NewEngine(store Store, options EngineOptions) *Engine {
	options.Window = cmp.Or(options.Window, setting.DeduplicationWindow)
	options.Lease = cmp.Or(options.Lease, setting.Lease)
	options.StoreTimeout = cmp.Or(options.StoreTimeout, setting.StoreTimeout)
	options.MaxWaitingCalls = cmp.Or(options.MaxWaitingCalls, setting.MaxWaitingCalls)
	options.MaxReplyBytes = cmp.Or(options.MaxReplyBytes, setting.MaxReplyBytes)

	e := &Engine{store: store, options: options, observer: observe.New(options.Telemetry), claims: map[ID]*claim{}}
	e.singleWriter, _ = ability.Find[SingleWriter](store)
	e.backlog = newBacklog(e)
	e.leases = lease.NewKeeper(options.Lease, e.renew)
	e.writes = batch.New(batch.Config[Change, Answer]{
		Write:   e.writeBatch,
		Lanes:   2,
		Timeout: options.StoreTimeout,
		Bytes:   func(change Change) int { return len(change.Reply) },
		Unknown: e.releaseUnheard,
	})
	return e
}

// Start prepares the store and begins to renew leases. ctx bounds only the start.
func (e *Engine) Start(ctx context.Context) error {
	if e.store == nil {
		return errors.New("deduplication needs a store")
	}
	if e.options.Lease < setting.MinLease {
		return fmt.Errorf("the lease is %s: make it at least %s", e.options.Lease, setting.MinLease)
	}
	if err := e.store.PrepareClaims(ctx); err != nil {
		return fmt.Errorf("prepare the claim store: %w", err)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopBackground != nil {
		return errors.New("the engine was started already")
	}
	background, stop := context.WithCancel(context.Background())
	e.open, e.stopBackground = true, stop
	e.background.Go(func() { e.leases.Run(background) })
	e.background.Go(func() { e.backlog.run(background) })
	return nil
}

// Stop refuses new claims, and waits until ctx ends for those in hand to be
// settled. It never releases the claim of work that still runs: that lapses with its lease.
func (e *Engine) Stop(ctx context.Context) error {
	e.mu.Lock()
	e.open = false
	stop := e.stopBackground
	e.mu.Unlock()
	if stop == nil {
		return nil
	}
	// A write whose caller has gone may yet make a claim that must be released.
	for (e.inHand() > 0 || !e.writes.Idle()) && pause.For(ctx, 5*time.Millisecond) {
	}
	stop()
	e.background.Wait()
	e.backlog.flush(ctx, time.Now().Add(e.options.Lease)) // no recheck can wait
	if n := e.inHand(); n > 0 {
		return fmt.Errorf("stopped with %d claims unsettled: %w", n, ctx.Err())
	}
	return nil
}

// MaxReplyBytes returns the size of the largest reply that is stored.
func (e *Engine) MaxReplyBytes() int { return e.options.MaxReplyBytes }

func (e *Engine) inHand() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.claims)
}

// forget ends this process's part in a claim.
func (e *Engine) forget(c *claim) {
	e.leases.Drop(c)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.claims[c.id] == c {
		delete(e.claims, c.id)
	}
}

func (e *Engine) writeBatch(ctx context.Context, changes []Change) ([]Answer, error) {
	start := e.observer.Now()
	answers, err := e.store.WriteClaims(ctx, changes)
	e.observer.Store(ctx, "claims", len(changes), start, err)
	return answers, err
}

func (e *Engine) renew(ctx context.Context, claims []*claim) []lease.Renewal {
	changes := make([]Change, len(claims))
	for i, c := range claims {
		changes[i] = c.change(ActionRenew)
	}
	answers, err := e.writeBatch(ctx, changes)
	if err != nil {
		e.observer.Log.Warn("claims could not be renewed", "claims", len(claims), "error", err)
		return nil
	}
	renewals := make([]lease.Renewal, len(answers))
	for i, answer := range answers {
		switch {
		case answer.Err != nil:
		case answer.Verdict == Applied:
			renewals[i] = lease.Kept
		case answer.Verdict == Refused:
			renewals[i] = lease.Lost
		}
	}
	return renewals
}
