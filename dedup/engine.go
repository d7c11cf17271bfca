package dedup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/lease"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/setting"
	"github.com/gulobus/gulo/telemetry"
)

// EngineOptions configures an [Engine]. Each zero field takes its default.
// durability.Options has the same fields, and says more about them.
type EngineOptions struct {
	// Window is how long Deduplicated policies that give none remember a key. The default is 24 hours.
	Window time.Duration
	// Lease is how long a running claim outlives its process. The default is 30 seconds.
	Lease time.Duration
	// StoreTimeout bounds each wait for the store. The default is 5 seconds.
	StoreTimeout time.Duration
	// MaxWaitingCalls is how many calls may queue for the store before more get [ErrStoreUnavailable]. The default is 8,192.
	MaxWaitingCalls int
	// MaxReplyBytes is the size of the largest reply that is stored. The default is 1 MiB.
	MaxReplyBytes int
	Telemetry     telemetry.Options
}

// Engine runs the life of every claim in one process. A bus has one of its own.
// Without a bus, use durability.NewDeduplicator, which adds the sweeper. It is
// safe for concurrent use, and a nil Engine stands for deduplication that is turned off.
type Engine struct {
	store    Store
	options  EngineOptions
	observer *observe.Observer
	leases   *lease.Keeper[*claim]
	backlog  *backlog
	// sealedWrites ends the claims that their routes have tried to seal, and writes carries every other change.
	writes, sealedWrites *batcher
	recentReplyBytes     atomic.Int64
	// claimCount is the length of claims, which every write asks for.
	claimCount atomic.Int64
	// singleWriter is nil for a store whose transactions block no other write.
	singleWriter SingleWriter
	// seals is nil for a store in which a route cannot seal.
	seals sealStore
	// unflushed is nil for a store that makes every claim durable.
	unflushed unflushedStore

	// interrupted ends detached work and waiting repeats.
	interrupted context.Context
	interrupt   context.CancelCauseFunc

	mu sync.Mutex
	// claims holds those that this process is asking for, running or settling.
	claims map[ID]*claim
	open   bool
	// awaited holds the keys that repeats wait for, and waiters counts those repeats.
	awaited map[ID]*awaitedKey
	waiters int
	// scopeOwners holds the handler that each scope was first given to.
	scopeOwners map[scopeUse]string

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

	e := &Engine{
		store: store, options: options, observer: observe.New(options.Telemetry),
		claims: map[ID]*claim{}, awaited: map[ID]*awaitedKey{}, scopeOwners: map[scopeUse]string{},
	}
	e.singleWriter, _ = ability.Find[SingleWriter](store)
	e.seals, _ = ability.Find[sealStore](store)
	e.unflushed, _ = ability.FindReplacement[unflushedStore](store)
	e.interrupted, e.interrupt = context.WithCancelCause(context.Background())
	e.backlog = newBacklog(e)
	e.leases = lease.NewKeeper(options.Lease, e.renew)
	e.writes, e.sealedWrites = e.newBatcher(e.writeBatch), e.newBatcher(e.endSealed)
	return e
}

// Start prepares the store and begins to renew leases. ctx bounds only the start.
// It fails if the store cannot be prepared, and an engine starts only once.
func (e *Engine) Start(ctx context.Context) error {
	if e.store == nil {
		return errors.New("deduplication needs a store")
	}
	if e.options.Lease < setting.MinLease {
		return fmt.Errorf("the lease is %s: make it at least %s", e.options.Lease, setting.MinLease)
	}
	err := e.prepareStore(ctx)
	if err != nil {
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

func (e *Engine) prepareStore(ctx context.Context) (err error) {
	defer e.recoverStore(&err)
	return e.store.PrepareClaims(ctx)
}

// Interrupt cancels work that runs under [Detach], now and from now on, with
// cause. Repeats under [Wait] get [ErrInFlight]. Stop calls it when its time is
// up. Call it sooner, as a bus does, to leave such work time to settle its claim.
func (e *Engine) Interrupt(cause error) {
	if e != nil {
		e.interrupt(cause)
	}
}

// Stop refuses new claims, and waits until ctx ends for the running ones to be
// settled. It fails if some are left. It never releases the claim of work that
// still runs: that lapses with its lease.
func (e *Engine) Stop(ctx context.Context) error {
	e.mu.Lock()
	e.open = false
	stop := e.stopBackground
	e.mu.Unlock()
	if stop == nil {
		return nil
	}
	// A write whose caller has gone may yet make a claim that must be released.
	for (e.unsettled() > 0 || !e.writes.Idle() || !e.sealedWrites.Idle()) && pause.For(ctx, 5*time.Millisecond) {
	}
	e.Interrupt(errStopped)
	stop()
	e.background.Wait()
	e.backlog.flush(ctx, time.Now().Add(e.options.Lease)) // no recheck can wait
	if n := e.unsettled(); n > 0 {
		return fmt.Errorf("stopped with %d claims unsettled: %w", n, ctx.Err())
	}
	return nil
}

// MaxReplyBytes returns the size of the largest reply that is stored.
func (e *Engine) MaxReplyBytes() int { return e.options.MaxReplyBytes }

func (e *Engine) unsettled() int { return int(e.claimCount.Load()) }

// forget ends this process's part in a claim.
func (e *Engine) forget(c *claim) {
	e.leases.Drop(c)
	if e.singleWriter != nil {
		c.mu.Lock()
		c.route.stopTimer()
		c.mu.Unlock()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.claims[c.id] == c {
		delete(e.claims, c.id)
		e.claimCount.Add(-1)
		if c.forgotten != nil {
			close(c.forgotten)
		}
	}
}
