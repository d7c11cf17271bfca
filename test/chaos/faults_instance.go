package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/test/chaos/shop"
)

type instanceFault func(l *load, ctx context.Context, victim *instance, dice *rand.Rand) error

// onInstance aims a fault at any one instance.
func onInstance(strike instanceFault) func(*load, context.Context, *rand.Rand) error {
	return func(l *load, ctx context.Context, dice *rand.Rand) error {
		return l.aim(ctx, strike, l.instances[dice.IntN(len(l.instances))], dice)
	}
}

func (l *load) aim(ctx context.Context, strike instanceFault, victim *instance, dice *rand.Rand) error {
	if !victim.Running() {
		return fmt.Errorf("an instance ended by itself:\n%s", lastWords(victim.Self))
	}
	victim.troubled.Store(true)
	defer victim.troubled.Store(false)
	return strike(l, ctx, victim, dice)
}

func (*load) kill(ctx context.Context, victim *instance, _ *rand.Rand) error {
	victim.Kill()
	return victim.Start(ctx)
}

func (*load) restart(ctx context.Context, victim *instance, _ *rand.Rand) error {
	// Another fault may keep the stop from finishing its work.
	err := stop(ctx, victim.Self, 0, shop.ExitUnfinished)
	if err != nil {
		return err
	}
	return victim.Start(ctx)
}

func (*load) freeze(ctx context.Context, victim *instance, dice *rand.Rand) error {
	return victim.freezeFor(ctx, pastLease(dice))
}

// freezePastSession lets the brokers give an instance's messages to the others, so that it wakes with stale ones in hand.
func (*load) freezePastSession(ctx context.Context, victim *instance, dice *rand.Rand) error {
	return victim.freezeFor(ctx, shop.BrokerSession+pastLease(dice))
}

func (i *instance) freezeFor(ctx context.Context, spell time.Duration) error {
	err := i.Signal(syscall.SIGSTOP)
	if err != nil {
		return err
	}
	pause.For(ctx, spell)
	return i.Signal(syscall.SIGCONT)
}

// onTwin aims a fault at an instance whose build another runs too, so that its messages have a taker before the grace ends.
func onTwin(strike instanceFault) func(*load, context.Context, *rand.Rand) error {
	return func(l *load, ctx context.Context, dice *rand.Rand) error {
		running := map[shop.Build]int{}
		for _, i := range l.instances {
			running[i.config.Build]++
		}
		twins := slices.DeleteFunc(slices.Clone(l.instances), func(i *instance) bool { return running[i.config.Build] == 1 })
		return l.aim(ctx, strike, twins[dice.IntN(len(twins))], dice)
	}
}

// fetchParameter is sent with every fetch, however pgx names the statement.
const fetchParameter = ".envelopes_due"

// freezeInFetch stops an instance that has sent a fetch, before it can read the answer.
// It wakes only once the others have taken over every message that was leased.
func (l *load) freezeInFetch(ctx context.Context, victim *instance, _ *rand.Rand) error {
	err := victim.stopAtRequest(ctx, fetchParameter)
	if err != nil {
		return err
	}
	pause.For(ctx, lease/4) // the server runs the fetch meanwhile
	return errors.Join(l.awaitEndOfLeases(ctx), victim.Signal(syscall.SIGCONT))
}

// stopAtRequest sends SIGSTOP while a request with needle is on its way to PostgreSQL.
func (i *instance) stopAtRequest(ctx context.Context, needle string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	sent := make(chan struct{}, len(i.toPostgres))
	for _, proxy := range i.toPostgres {
		reached, release := proxy.HoldRequest([]byte(needle))
		defer release()
		go func() {
			select {
			case <-reached:
				sent <- struct{}{}
			case <-ctx.Done():
			}
		}()
	}
	select {
	case <-sent:
		return i.Signal(syscall.SIGSTOP)
	case <-ctx.Done():
		return fmt.Errorf("the proxies saw no request with %q: %w", needle, ctx.Err())
	}
}

// awaitEndOfLeases waits until no message is left under a lease that exists now.
func (l *load) awaitEndOfLeases(ctx context.Context) error {
	pool, envelopes := l.store.Pool(), l.schema+".envelopes"
	var tokens []int64
	err := until(ctx, func() error {
		return pool.QueryRow(ctx, `SELECT array_agg(DISTINCT token) FROM `+envelopes+` WHERE token IS NOT NULL`).Scan(&tokens)
	})
	if err != nil {
		return err
	}
	return until(ctx, func() error {
		pause.For(ctx, lease/10)
		var left int
		err := pool.QueryRow(ctx, `SELECT count(*) FROM `+envelopes+` WHERE token = ANY ($1)`, tokens).Scan(&left)
		if left > 0 {
			return fmt.Errorf("%d messages are stalled behind a frozen instance", left)
		}
		return err
	})
}

func (l *load) exhaustPool(ctx context.Context, victim *instance, dice *rand.Rand) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	release, err := l.client.holdPool(ctx, victim.Addr())
	if err != nil {
		return err
	}
	victim.troubled.Store(false) // it looks healthy from outside
	pause.For(ctx, pastLease(dice))
	return release()
}
