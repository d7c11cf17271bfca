package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/test/chaos/ledger"
	"github.com/gulobus/gulo/test/chaos/shop"
)

const keyPrefix = "key-"

// A job is one key, and the ways in which it may be sent.
type job struct {
	shop.Order
	guard guard
	call  func(context.Context, *client, door, string, shop.Order) (answer, error)
	doors []door
	// racers is how many callers send it at once, and repeated says whether it is sent again after their answers.
	racers   int
	repeated bool
}

// A guard is what stands between a key and a second effect.
type guard string

const (
	byHandler     guard = "a pgx handler"
	byEdge        guard = "a guarded route or RPC before a pgx handler"
	byGORM        guard = "a GORM handler"
	byDeferring   guard = "a handler that defers its writes"
	byRoute       guard = "a route that seals its own claim"
	bySubscribers guard = "the subscribers of an event from NATS"
	bySaga        guard = "a handler that starts a checkout's saga"
	atMostOnce    guard = "an AtMostOnce handler"
)

// load is the clients of one run, and what they were told.
type load struct {
	*rig
	history                            ledger.History
	begun, finished                    atomic.Int64
	attempts, stored, vague, replyless atomic.Int64

	mu         sync.Mutex
	remembered []job          // those that have been answered from the store
	struck     map[string]int // by the name of the fault
	guarded    map[guard]int  // how many keys each had
}

// job derives everything about a key from the seed.
func (l *load) job(number int64) job {
	dice := rand.New(rand.NewPCG(l.seed, uint64(number)))
	j := job{Order: shop.Order{Key: fmt.Sprint(keyPrefix, number)}, doors: allDoors, racers: 1, repeated: dice.IntN(5) == 0}
	if dice.IntN(5) == 0 {
		j.racers = 2
	}
	switch roll := dice.IntN(14); {
	case number%8 < l.checkoutsInEight:
		j.guard, j.call, j.doors = bySaga, call[shop.Checkout], []door{overHTTP, overStream}
	case roll == 0:
		j.guard, j.call, j.doors = atMostOnce, call[shop.Unrepeatable], []door{overHTTP, overGRPC, overRequest}
	case roll == 1:
		j.guard, j.call, j.doors = byEdge, call[shop.AtEdge], []door{overHTTP}
	case roll == 2:
		j.guard, j.call, j.doors = byEdge, call[shop.AtEdge], []door{overGRPC}
	case roll == 3:
		j.guard, j.call = byGORM, call[shop.ByGORM]
	case roll == 4 && !l.onRedis && !l.unsealed:
		j.guard, j.call, j.doors = byRoute, call[shop.ByRoute], []door{overHTTP}
	case roll == 5 && l.deploys:
		j.guard, j.call, j.doors = bySubscribers, call[shop.Notice], []door{overStream}
	case roll < 8:
		j.guard, j.call = byHandler, call[shop.Refused]
	case roll < 10:
		j.guard, j.call = byHandler, call[shop.Replayed]
	default:
		j.guard, j.call = byDeferring, call[shop.Deferring]
	}
	switch roll := dice.IntN(2000); {
	case l.unsealed:
		j.Linger = 200 * time.Millisecond // so that a kill finds runs between their effect and their completion
	case roll == 0:
		j.Linger = lease * 5 / 4
	case roll < 100:
		j.Linger = time.Duration(roll) * time.Millisecond / 2
	}
	// Without a transaction, nothing would undo a failed run's write or tie the sends to it.
	if j.guard != atMostOnce && !l.unsealed {
		j.Fickle = dice.IntN(50) == 0
		if dice.IntN(5) == 0 || l.withBrokers {
			j.Sends, j.Dooms = 2, dice.IntN(4) == 0
		}
		if dice.IntN(200) == 0 {
			j.Padding = 100 << 10 // more than a fetch's first answer carries
		}
	}
	j.Audited = l.rollout.allKnowNewBuild.Load()
	return j
}

// drive sends keys until there have been enough, and the faults are over.
func (l *load) drive(ctx context.Context, faultsOver *atomic.Bool) error {
	return l.inParallel(ctx, func(ctx context.Context) (bool, error) {
		if faultsOver.Load() && l.begun.Load() >= int64(l.keys) {
			return false, nil
		}
		if l.rest > 0 && !pause.For(ctx, rand.N(2*l.rest)) {
			return false, context.Cause(ctx)
		}
		defer l.finished.Add(1)
		return true, l.place(ctx, l.job(l.begun.Add(1)))
	})
}

// audit sends each key again that has been answered from the store, which must still have it.
func (l *load) audit(ctx context.Context) error {
	var next atomic.Int64
	return l.inParallel(ctx, func(ctx context.Context) (bool, error) {
		i := int(next.Add(1)) - 1
		if i >= len(l.remembered) {
			return false, nil
		}
		stored, err := l.insist(ctx, l.remembered[i])
		if err == nil && !stored {
			l.history.RanAgain(l.remembered[i].Key)
		}
		return true, err
	})
}

// inParallel has every client repeat step until it returns false, or one fails.
func (l *load) inParallel(ctx context.Context, step func(context.Context) (bool, error)) error {
	tasks := make([]func(context.Context) error, l.clients)
	for i := range tasks {
		tasks[i] = func(ctx context.Context) (err error) {
			for more := true; more && err == nil; {
				more, err = step(ctx)
			}
			return err
		}
	}
	return together(ctx, tasks...)
}

// together runs tasks at once. The first to fail ends the others, and gives the error.
func together(ctx context.Context, tasks ...func(context.Context) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(func() {
			if err := task(ctx); err != nil {
				fail(err)
			}
		})
	}
	running.Wait()
	return context.Cause(ctx)
}

func (l *load) place(ctx context.Context, j job) error {
	l.history.Asked(j.Key)
	l.mu.Lock()
	l.guarded[j.guard]++
	l.mu.Unlock()
	racers := make([]func(context.Context) error, j.racers)
	for i := range racers {
		racers[i] = func(ctx context.Context) error {
			_, err := l.insist(ctx, j)
			return err
		}
	}
	err := together(ctx, racers...)
	if err != nil || !j.repeated {
		return err
	}
	if len(j.doors) > 1 { // a stream does not say whether the key was known
		j.doors = slices.DeleteFunc(slices.Clone(j.doors), func(d door) bool { return d == overStream })
	}
	stored, err := l.insist(ctx, j)
	if stored {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.remembered = append(l.remembered, j)
	}
	return err
}

// insist retries, through any door of any instance, until it has a final
// answer. It reports whether that came from a stored completion.
func (l *load) insist(ctx context.Context, j job) (stored bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var earlier []error // the last one only says that time ran out
	for attempt := time.Duration(1); ; attempt++ {
		got, err := l.try(ctx, j, lease+attempt*lease/2)
		switch {
		case err == nil || errors.Is(err, dedup.ErrDuplicate):
			l.history.Acknowledged(j.Key, got.receipt)
			stored = got.replayed || err != nil
			if stored {
				l.stored.Add(1)
			}
			return stored, nil
		case j.guard == byRoute && errors.Is(err, dedup.ErrReplyUnavailable): // it committed, and could not store its reply
			l.history.Acknowledged(j.Key, "")
			l.replyless.Add(1)
			return true, nil
		case j.guard == atMostOnce && errors.Is(err, dedup.ErrOutcomeUnknown):
			l.history.Unknown(j.Key)
			l.vague.Add(1)
			return false, nil
		case !mayPass(err):
			return false, fmt.Errorf("%s got an answer that no fault explains: %w", j.Key, err)
		case !pause.For(ctx, rand.N(min(attempt*40*time.Millisecond, 400*time.Millisecond))):
			return false, fmt.Errorf("%s is stuck after %d attempts, which ended in:\n%w\n%s",
				j.Key, attempt, errors.Join(append(earlier, err)...), l.holdersOf(ctx, j.Key))
		}
		earlier = append(earlier[max(0, len(earlier)-20):], err)
	}
}

func (l *load) try(ctx context.Context, j job, limit time.Duration) (answer, error) {
	if rand.N(50) == 0 {
		limit = rand.N(50 * time.Millisecond) // a caller that hangs up in mid-call
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	l.attempts.Add(1)
	return j.call(ctx, l.client, j.doors[rand.N(len(j.doors))], l.balance().Addr(), j.Order)
}

// balance picks an instance as a load balancer does: most calls pass over one that is
// in trouble, so that the others are kept busy meanwhile.
func (l *load) balance() *instance {
	for {
		chosen := l.instances[rand.N(len(l.instances))]
		if !chosen.troubled.Load() || rand.N(10) == 0 {
			return chosen
		}
	}
}

func mayPass(err error) bool {
	switch message.Public(err).Code {
	case message.Aborted, message.Unavailable, message.Internal, message.DeadlineExceeded, message.Canceled:
		return !errors.Is(err, dedup.ErrReplyUnavailable) && !errors.Is(err, dedup.ErrOutcomeUnknown)
	default:
		return errors.Is(err, dedup.ErrInFlight)
	}
}
