package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/test/chaos/shop"
)

// rollout is the state of a run that deploys the new build, one instance at a time, rolls it back, and begins again.
type rollout struct {
	replaced int
	// allKnowNewBuild is set once every instance has started since the new build first did.
	allKnowNewBuild atomic.Bool
	replayed        int
}

// replaceNext takes the rollout one step further.
func (l *load) replaceNext(ctx context.Context, dice *rand.Rand) error {
	step, count := l.rollout.replaced, len(l.instances)
	if step == 2*count-1 { // until now, some instance has had the new handlers all along
		err := l.checkNoneDead(ctx, shop.ReserveHandler)
		if err != nil {
			return err
		}
	}
	victim := l.instances[step%count]
	victim.config.Build = []shop.Build{shop.NewBuild, shop.OldBuild}[step/count%2]
	victim.SetArgs(victim.config.Args()...)
	end := (*load).restart
	if dice.IntN(3) == 0 {
		end = (*load).kill
	}
	err := l.aim(ctx, end, victim, dice)
	if err != nil {
		return err
	}
	l.rollout.replaced++
	l.rollout.allKnowNewBuild.Store(l.rollout.replaced >= count)
	if step == 0 {
		return l.awaitAuditOfOldBuild(ctx)
	}
	return nil
}

// awaitAuditOfOldBuild waits for proof that an instance learns of a new subscriber without a restart.
func (l *load) awaitAuditOfOldBuild(ctx context.Context) error {
	return until(ctx, func() error {
		var audited bool
		err := l.store.Pool().QueryRow(ctx, `
			SELECT EXISTS (SELECT FROM `+l.schema+`.effects JOIN `+l.schema+`.follow_ups ON cause = receipt AND number = sent WHERE receipt LIKE $1)`,
			"%/"+string(shop.OldBuild)+"/%").Scan(&audited)
		if err == nil && !audited {
			return errors.New("no event from the old build has reached the new subscriber")
		}
		return err
	})
}

// finishRollback goes on, under traffic, until the new build has been rolled back at least twice and runs nowhere.
func (l *load) finishRollback(ctx context.Context) error {
	dice, cycle := rand.New(rand.NewPCG(l.seed, 0)), 2*len(l.instances)
	for l.rollout.replaced < 2*cycle || l.rollout.replaced%cycle != 0 {
		err := l.awaitKeys(ctx, 0)
		if err == nil {
			err = l.strike(ctx, replaceInstance, dice)
		}
		if err != nil {
			return err
		}
	}
	return l.awaitKeys(ctx, l.finished.Load()+200) // these leave work for the subscriber that is gone
}

// redeployAndReplay outlasts the grace. By then the old build has emptied the queue that it does
// not name, and what only the new one can handle is dead. That must run once the new one is back.
func (l *load) redeployAndReplay(ctx context.Context) error {
	err := l.awaitIdle(ctx)
	if err != nil {
		return err
	}
	dead, err := l.deadGroups(ctx)
	if err != nil {
		return err
	}
	if len(dead) == 0 {
		return errors.New("nothing was left for the new build after its rollback")
	}
	for _, group := range dead {
		if group.Reason != "UNKNOWN_HANDLER" || !shop.OnlyInNewBuild(group.Handler) {
			return fmt.Errorf("the rollback does not explain these dead letters: %+v", group)
		}
	}
	err = l.strike(ctx, replaceInstance, rand.New(rand.NewPCG(l.seed, 1)))
	for replayed := 1; err == nil && replayed > 0; l.rollout.replayed += replayed {
		replayed, err = l.store.ReplayDead(ctx, durability.DeadFilter{}, 1000)
	}
	return err
}
