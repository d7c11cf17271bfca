package main

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/test/chaos/shop"
)

func (l *load) crashPostgres(ctx context.Context, _ *rand.Rand) error {
	l.pair.Primary.StopImmediate()
	return l.pair.Primary.Start(ctx)
}

// switchOver leaves the old primary up and read-only until keys finish again, so the instances must leave it by themselves.
// Half of the time the standby has been away, so that the old primary has commits which the new one lacks.
func (l *load) switchOver(ctx context.Context, dice *rand.Rand) error {
	var err error
	if dice.IntN(2) == 0 {
		err = l.switchOverToLaggingStandby(ctx, dice)
	} else {
		err = l.pair.Switchover(ctx)
	}
	if err == nil {
		err = l.awaitKeys(ctx, 0)
	}
	if err != nil {
		return err
	}
	return l.pair.Rejoin(ctx)
}

func (l *load) switchOverToLaggingStandby(ctx context.Context, dice *rand.Rand) error {
	err := l.pair.StopReplication(ctx)
	if err != nil {
		return err
	}
	err = l.cancelCommitsFor(ctx, aroundLease(dice))
	if err != nil {
		return err
	}
	return l.pair.Switchover(ctx)
}

// cancelCommitsFor ends the waits for the standby, as an operator or a timeout would. Each such COMMIT succeeds with only a warning.
// It spares the application's own connections, since nothing can make up for a commit that they believe.
func (l *load) cancelCommitsFor(ctx context.Context, spell time.Duration) error {
	for began := time.Now(); time.Since(began) < spell && pause.For(ctx, lease/5); {
		err := l.pair.CancelWaitingCommits(ctx, shop.StoreApplication)
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (l *load) stopStandby(ctx context.Context, dice *rand.Rand) error {
	l.pair.Standby.StopImmediate()
	err := l.cancelCommitsFor(ctx, aroundLease(dice))
	if err != nil {
		return err
	}
	return l.pair.Standby.Start(ctx)
}

func (l *load) makeReadOnly(ctx context.Context, dice *rand.Rand) error {
	err := l.pair.Primary.SetReadOnly(ctx, true)
	if err != nil {
		return err
	}
	pause.For(ctx, aroundLease(dice))
	return l.pair.Primary.SetReadOnly(ctx, false)
}

func (l *load) fillDisk(ctx context.Context, dice *rand.Rand) error {
	err := l.pair.Primary.RefuseWrites(ctx)
	if err != nil {
		return err
	}
	pause.For(ctx, aroundLease(dice)/2)
	return l.pair.Primary.AcceptWrites(ctx)
}

func (l *load) cutPostgres(ctx context.Context, dice *rand.Rand) error {
	var proxies []*servers.Proxy
	for _, instance := range l.instances {
		proxies = slices.AppendSeq(proxies, maps.Values(instance.toPostgres))
	}
	return cut(ctx, dice, proxies...)
}

func (l *load) cutNATS(ctx context.Context, dice *rand.Rand) error { return cut(ctx, dice, l.toNATS) }

// cut lets data pile up in the proxies first, so that some is lost with the connections.
func cut(ctx context.Context, dice *rand.Rand, proxies ...*servers.Proxy) error {
	for _, proxy := range proxies {
		proxy.Freeze()
	}
	pause.For(ctx, time.Duration(dice.IntN(200))*time.Millisecond)
	for _, proxy := range proxies {
		proxy.Cut()
		proxy.Resume()
	}
	return ctx.Err()
}

// These find a commit on the wire. The first four are the ends of Parse
// messages, and none matches where pgx only asks for a statement's description.
const (
	// executedCommit is followed by its Bind. It may be a handler's, or that of a renewal or a takeover.
	executedCommit = "COMMIT\x00\x00\x00B"
	// executedClaim commits with the end of its write.
	executedClaim = "ON CONFLICT DO NOTHING\x00\x00\x00B"
	// executedSeal states its four types. It shares one write, and one answer, with its handler's COMMIT.
	executedSeal = "seal_claim($1, $2, $3, $4)\x00\x00\x04"
	// executedGroup opens the write that commits a group of deferred calls.
	executedGroup = "set_config('transaction_isolation', 'read committed', true)\x00\x00\x00B"
	// sealedGORMReply is a parameter of that seal.
	sealedGORMReply = `{"id":"by_gorm/`
	// routeCommit is how database/sql commits, which only the sealing route does.
	routeCommit = "commit\x00"
)

// dropAnswerTo tries again, on any instance, if the statement did not come or its connection ended for another reason.
func dropAnswerTo(statement string) func(*load, context.Context, *rand.Rand) error {
	return func(l *load, ctx context.Context, _ *rand.Rand) error {
		readable := l.instances[1:]
		return until(ctx, func() error {
			proxy := readable[rand.N(len(readable))].toPostgres[l.pair.Primary]
			select {
			case <-proxy.DropAnswerTo([]byte(statement)):
				return nil
			case <-time.After(lease / 2):
				return fmt.Errorf("the proxy saw no answer to %q", statement)
			}
		})
	}
}

func (l *load) killNATS(ctx context.Context, _ *rand.Rand) error {
	l.broker.Kill()
	return l.broker.Start(ctx)
}

func (l *load) killRedis(ctx context.Context, dice *rand.Rand) error {
	node := l.redis.Nodes[dice.IntN(len(l.redis.Nodes))]
	node.Kill()
	if err := node.Start(ctx); err != nil {
		return err
	}
	return l.redis.WaitReady(ctx)
}
