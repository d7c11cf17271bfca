// Package lease renews what this process holds in a store, and tells an owner
// when it can no longer count on holding it.
package lease

import (
	"context"
	"slices"
	"sync"
	"time"
)

const maxRenewals = 512

// Renewal is the store's answer for one lease.
type Renewal uint8

// The answers. Undecided is asked again.
const (
	Undecided Renewal = iota
	Kept
	Lost
)

// Holder owns a lease.
type Holder interface {
	comparable
	// LeaseInDoubt is called once: when the store says that the lease is
	// another's, or a whole lease passes without a renewal. It must not block.
	LeaseInDoubt()
}

// Keeper renews leases of one length, in batches. Work that ends within a third
// of a lease is never renewed, and costs no timer.
type Keeper[H Holder] struct {
	length time.Duration
	renew  func(context.Context, []H) []Renewal

	mu   sync.Mutex
	held map[H]state
}

type state struct {
	// since is taken before the write that granted the lease, so the lease ends
	// no later by this clock than by the store's.
	since   time.Time
	doubted bool
}

// NewKeeper returns a Keeper. renew answers by position, or with nil if the store did not.
func NewKeeper[H Holder](length time.Duration, renew func(context.Context, []H) []Renewal) *Keeper[H] {
	return &Keeper[H]{length: length, renew: renew, held: map[H]state{}}
}

// Hold keeps a lease that was asked for at since.
func (k *Keeper[H]) Hold(holder H, since time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.held[holder] = state{since: since}
}

// Drop stops renewing a lease.
func (k *Keeper[H]) Drop(holder H) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.held, holder)
}

// Overdue reports whether some lease that is still held may have lapsed in the store.
func (k *Keeper[H]) Overdue() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	for _, s := range k.held {
		if now.Sub(s.since) >= k.length {
			return true
		}
	}
	return false
}

// Run works until ctx ends. Watching is apart from renewing, so that a store
// which hangs cannot delay the news that a lease has run out.
func (k *Keeper[H]) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { repeat(ctx, k.doubtLapsed) })
	repeat(ctx, func() time.Duration {
		k.renewDue(ctx)
		return k.length / 10
	})
	wg.Wait()
}

func repeat(ctx context.Context, step func() (pause time.Duration)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(step()):
		}
	}
}

// doubtLapsed returns the time until it should look again.
func (k *Keeper[H]) doubtLapsed() time.Duration {
	var lapsed []H
	next := k.length / 10
	k.mu.Lock()
	now := time.Now()
	for holder, s := range k.held {
		if left := k.length - now.Sub(s.since); left > 0 {
			next = min(next, left)
		} else if !s.doubted {
			// It stays held: while its handler still runs, a late renewal keeps others out.
			k.held[holder] = state{since: s.since, doubted: true}
			lapsed = append(lapsed, holder)
		}
	}
	k.mu.Unlock()
	for _, holder := range lapsed {
		holder.LeaseInDoubt()
	}
	return next
}

func (k *Keeper[H]) renewDue(ctx context.Context) {
	var due []H
	k.mu.Lock()
	now := time.Now()
	for holder, s := range k.held {
		if now.Sub(s.since) >= k.length/3 {
			due = append(due, holder)
		}
	}
	k.mu.Unlock()

	for holders := range slices.Chunk(due, maxRenewals) {
		asked := time.Now()
		// Half a lease, so that one dead connection does not use up every chance.
		limited, cancel := context.WithTimeout(ctx, max(k.length/2, time.Second))
		renewals := k.renew(limited, holders)
		cancel()
		for i, renewal := range renewals {
			if k.record(holders[i], renewal, asked) {
				holders[i].LeaseInDoubt()
			}
		}
	}
}

// record reports whether the holder has yet to hear that its lease is lost.
func (k *Keeper[H]) record(holder H, renewal Renewal, asked time.Time) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	s, held := k.held[holder]
	switch {
	case held && renewal == Kept:
		k.held[holder] = state{since: asked, doubted: s.doubted}
	case held && renewal == Lost:
		delete(k.held, holder)
		return !s.doubted
	}
	return false
}
