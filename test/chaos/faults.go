package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/gulobus/gulo/internal/pause"
)

// A fault returns once it has struck and has been undone.
type fault struct {
	name   string
	strike func(l *load, ctx context.Context, dice *rand.Rand) error
}

// A lane's faults strike one after another. One that is listed twice strikes twice as often.
// Processes are not safe for concurrent use, so all faults of instances share a lane, as do all of PostgreSQL.
type lane []fault

var (
	killInstance    = fault{"instance killed", onInstance((*load).kill)}
	freezeInstance  = fault{"instance frozen past its lease", onInstance((*load).freeze)}
	freezeSession   = fault{"instance frozen past its Kafka session", onInstance((*load).freezePastSession)}
	freezeFetch     = fault{"instance frozen in mid-fetch", onTwin((*load).freezeInFetch)}
	restartInstance = fault{"instance restarted with SIGTERM", onInstance((*load).restart)}
	exhaustPool     = fault{"instance's pool for handlers exhausted", onInstance((*load).exhaustPool)}
	replaceInstance = fault{"instance replaced by the other build", (*load).replaceNext}

	crashPostgres = fault{"PostgreSQL stopped in immediate mode", (*load).crashPostgres}
	switchOver    = fault{"PostgreSQL switched over to its standby", (*load).switchOver}
	stopStandby   = fault{"PostgreSQL's synchronous standby away", (*load).stopStandby}
	makeReadOnly  = fault{"PostgreSQL read-only for a spell", (*load).makeReadOnly}
	fillDisk      = fault{"PostgreSQL's disk refusing writes", (*load).fillDisk}
	cutPostgres   = fault{"connections to PostgreSQL cut", (*load).cutPostgres}

	dropCommit      = fault{"answer to any COMMIT dropped", dropAnswerTo(executedCommit)}
	dropClaim       = fault{"answer to a batch of claims dropped", dropAnswerTo(executedClaim)}
	dropSeal        = fault{"answer to a handler's sealing COMMIT dropped", dropAnswerTo(executedSeal)}
	dropGORMCommit  = fault{"answer to a GORM handler's COMMIT dropped", dropAnswerTo(sealedGORMReply)}
	dropGroupCommit = fault{"answer to a group's COMMIT dropped", dropAnswerTo(executedGroup)}
	dropRouteCommit = fault{"answer to a sealing route's COMMIT dropped", dropAnswerTo(routeCommit)}

	killNATS  = fault{"NATS killed", (*load).killNATS}
	cutNATS   = fault{"connections to NATS cut", (*load).cutNATS}
	killRedis = fault{"Redis node killed", (*load).killRedis}

	killKafka   = fault{"Kafka killed", (*load).killKafka}
	cutKafka    = fault{"connections to Kafka cut", (*load).cutKafka}
	killRabbit  = fault{"RabbitMQ killed", (*load).killRabbit}
	cutRabbit   = fault{"connections to RabbitMQ cut", (*load).cutRabbit}
	alarmRabbit = fault{"RabbitMQ's memory alarm raised", (*load).alarmRabbit}
)

// runLanes shares the plan's faults among its lanes, by their lengths.
func (l *load) runLanes(ctx context.Context) error {
	var kinds int
	for _, lane := range l.lanes {
		kinds += len(lane)
	}
	var tasks []func(context.Context) error
	for i, lane := range l.lanes {
		count := (l.faults*len(lane) + kinds - 1) / kinds
		dice := rand.New(rand.NewPCG(l.seed, math.MaxUint64-uint64(i)))
		tasks = append(tasks, func(ctx context.Context) error { return l.runLane(ctx, lane, count, dice) })
	}
	return together(ctx, tasks...)
}

// runLane strikes count times, spread evenly over the keys. It deals from a shuffled deck, so every fault gets its turn.
func (l *load) runLane(ctx context.Context, kinds lane, count int, dice *rand.Rand) error {
	var deck []int
	for i := range count {
		if len(deck) == 0 {
			deck = dice.Perm(len(kinds))
		}
		next := kinds[deck[0]]
		deck = deck[1:]
		err := l.awaitKeys(ctx, int64((float64(i)+0.25+dice.Float64()/2)*float64(l.keys)/float64(count)))
		if err == nil {
			err = l.strike(ctx, next, dice)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitKeys waits until so many keys are finished in all. Some must finish from now on too, which proves that the service is at work.
func (l *load) awaitKeys(ctx context.Context, total int64) error {
	total = max(total, l.finished.Load()+int64(l.clients))
	for l.finished.Load() < total {
		if !pause.For(ctx, 5*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	return nil
}

func (l *load) strike(ctx context.Context, f fault, dice *rand.Rand) error {
	began := time.Now()
	err := f.strike(l, ctx, dice)
	if err != nil {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	if l.verbose {
		fmt.Printf("%s  %s, for %s, at %d keys\n", began.Format("15:04:05.000"), f.name, time.Since(began).Round(time.Millisecond), l.finished.Load())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.struck[f.name]++
	return nil
}

// pastLease is long enough for a lease to lapse.
func pastLease(dice *rand.Rand) time.Duration {
	return lease*5/4 + time.Duration(dice.Int64N(int64(lease)))
}

// aroundLease is a spell that leases outlive about half of the time.
func aroundLease(dice *rand.Rand) time.Duration {
	return lease/4 + time.Duration(dice.Int64N(int64(lease*3/2)))
}
