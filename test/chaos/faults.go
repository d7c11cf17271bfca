package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/test/chaos/shop"
)

// A fault returns once it has struck and has been undone.
type fault struct {
	name   string
	strike func(r *rig, ctx context.Context, dice *rand.Rand) error
}

var (
	killInstance    = fault{"instance killed", (*rig).killInstance}
	freezeInstance  = fault{"instance frozen past its lease", (*rig).freezeInstance}
	restartInstance = fault{"instance restarted with SIGTERM", (*rig).restartInstance}

	crashPostgres = fault{"PostgreSQL stopped in immediate mode", (*rig).crashPostgres}
	cutPostgres   = fault{"connections to PostgreSQL cut", (*rig).cutPostgres}
	dropCommit    = fault{"answer to any COMMIT dropped", dropAnswerTo(executedCommit)}
	dropClaim     = fault{"answer to a batch of claims dropped", dropAnswerTo(executedClaim)}
	dropSeal      = fault{"answer to a sealing COMMIT dropped", dropAnswerTo(executedSeal)}
	killNATS      = fault{"NATS killed", (*rig).killNATS}
	cutNATS       = fault{"connections to NATS cut", (*rig).cutNATS}
	killRedis     = fault{"Redis node killed", (*rig).killRedis}
)

// These are the ends of Parse messages. None matches where pgx only asks for a statement's description.
const (
	// executedCommit is followed by its Bind. It may be a handler's, or that of a renewal or a takeover.
	executedCommit = "COMMIT\x00\x00\x00B"
	// executedClaim commits with the end of its write.
	executedClaim = "ON CONFLICT DO NOTHING\x00\x00\x00B"
	// executedSeal states its four types. It shares one write, and one answer, with its handler's COMMIT.
	executedSeal = "seal_claim($1, $2, $3, $4)\x00\x00\x04"
)

// runLane strikes count times, one fault after another, spread evenly over the
// keys. It deals from a shuffled deck, so every kind of fault gets its turn.
func (l *load) runLane(ctx context.Context, kinds []fault, count int, dice *rand.Rand) error {
	var deck []int
	for i := range count {
		due := int64((float64(i) + 0.25 + dice.Float64()/2) * float64(l.keys) / float64(count))
		// Some keys must also finish after the last fault, or this one could find the service idle.
		due = max(due, l.finished.Load()+int64(l.clients))
		for l.finished.Load() < due {
			if !pause.For(ctx, 5*time.Millisecond) {
				return context.Cause(ctx)
			}
		}
		if len(deck) == 0 {
			deck = dice.Perm(len(kinds))
		}
		next := kinds[deck[0]]
		deck = deck[1:]
		if err := next.strike(l.rig, ctx, dice); err != nil {
			return fmt.Errorf("%s: %w", next.name, err)
		}
		l.mu.Lock()
		l.struck[next.name]++
		l.mu.Unlock()
	}
	return nil
}

func (r *rig) victim(dice *rand.Rand) (*servers.Self, error) {
	instance := r.instances[dice.IntN(len(r.instances))]
	if !instance.Running() {
		return nil, fmt.Errorf("an instance ended by itself:\n%s", lastWords(instance))
	}
	return instance, nil
}

func (r *rig) killInstance(ctx context.Context, dice *rand.Rand) error {
	instance, err := r.victim(dice)
	if err != nil {
		return err
	}
	instance.Kill()
	return instance.Start(ctx)
}

func (r *rig) freezeInstance(ctx context.Context, dice *rand.Rand) error {
	instance, err := r.victim(dice)
	if err != nil {
		return err
	}
	if err := instance.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	pause.For(ctx, lease*5/4+time.Duration(dice.Int64N(int64(lease))))
	return instance.Signal(syscall.SIGCONT)
}

func (r *rig) restartInstance(ctx context.Context, dice *rand.Rand) error {
	instance, err := r.victim(dice)
	if err != nil {
		return err
	}
	// Another fault may keep the stop from finishing its work.
	if err := stop(ctx, instance, 0, shop.ExitUnfinished); err != nil {
		return err
	}
	return instance.Start(ctx)
}

func (r *rig) crashPostgres(ctx context.Context, _ *rand.Rand) error {
	r.postgres.StopImmediate()
	return r.postgres.Start(ctx)
}

func (r *rig) cutPostgres(ctx context.Context, dice *rand.Rand) error {
	return cut(ctx, r.toPostgres, dice)
}

func (r *rig) cutNATS(ctx context.Context, dice *rand.Rand) error { return cut(ctx, r.toNATS, dice) }

// cut lets data pile up in the proxy first, so that some is lost with the connections.
func cut(ctx context.Context, proxy *servers.Proxy, dice *rand.Rand) error {
	proxy.Freeze()
	defer proxy.Resume()
	pause.For(ctx, time.Duration(dice.IntN(200))*time.Millisecond)
	proxy.Cut()
	return ctx.Err()
}

// dropAnswerTo tries again if the connection ended for another reason before the answer came.
func dropAnswerTo(statement string) func(*rig, context.Context, *rand.Rand) error {
	return func(r *rig, ctx context.Context, _ *rand.Rand) error {
		return until(ctx, func() error {
			select {
			case <-r.toPostgres.DropAnswerTo([]byte(statement)):
				return nil
			case <-time.After(time.Second):
				return fmt.Errorf("the proxy saw no answer to %q", statement)
			}
		})
	}
}

func (r *rig) killNATS(ctx context.Context, _ *rand.Rand) error {
	r.broker.Kill()
	return r.broker.Start(ctx)
}

func (r *rig) killRedis(ctx context.Context, dice *rand.Rand) error {
	node := r.redis.Nodes[dice.IntN(len(r.redis.Nodes))]
	node.Kill()
	if err := node.Start(ctx); err != nil {
		return err
	}
	return r.redis.WaitReady(ctx)
}
