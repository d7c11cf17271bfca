package bus_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

// nest starts a bus whose order handler is outer. Its jobs have an effect of their name, and the one named "bad" then fails.
func nest(db *database, level sql.IsolationLevel, outer func(context.Context, *bus.Bus) error) *bus.Bus {
	b := db.newBus(bus.Options{})
	return start(db.t, b,
		handlers.Request(func(ctx context.Context, _ order) (string, error) { return "done", outer(ctx, b) },
			idempotent(), handlers.Transactional(), handlers.Isolation(level)),
		handlers.Command(func(ctx context.Context, j job) error {
			if err := errors.Join(db.write(ctx, j.Name), b.Publish(ctx, placed{j.Name})); err != nil || j.Name != "bad" {
				return err
			}
			return errBoom
		}, idempotent(), handlers.Transactional()),
		handlers.Event("audit", func(ctx context.Context, p placed) error { return db.write(ctx, p.SKU+" heard") }, handlers.Transactional()))
}

func TestAnInnerHandlersWritesSendsAndClaimShareTheFateOfTheOuter(t *testing.T) {
	for _, level := range isolationLevels {
		t.Run(level.String(), func(t *testing.T) {
			onEachStore(t, func(t *testing.T, db *database) {
				ending := errBoom
				b := nest(db, level, func(ctx context.Context, b *bus.Bus) error {
					// The claims are made before and after the transaction has its snapshot. The repeat is answered within it.
					return errors.Join(b.Execute(ctx, job{"early"}, bus.Key("k")), db.write(ctx, "outer"),
						b.Execute(ctx, job{"late"}, bus.Key("k")), b.Execute(ctx, job{"late"}, bus.Key("k")), ending)
				})

				_, err := place(t.Context(), b, "k")
				require.EqualError(t, err, errBoom.Error())
				assert.Zero(t, db.count("claims")+db.count("envelopes")+db.count("effects"))

				ending = nil
				requireReply(t, "done", b, "k")
				for _, name := range []string{"early", "late"} {
					require.NoError(t, b.Execute(t.Context(), job{name}, bus.Key("k")))
				}
				db.awaitNo("envelopes")
				assert.Equal(t, []string{"early", "early heard", "late", "late heard", "outer"}, db.effects())
			})
		})
	}
}

func TestAnInnerFailureUndoesOnlyItsOwnWork(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		b := nest(db, sql.LevelRepeatableRead, func(ctx context.Context, b *bus.Bus) error {
			err := db.write(ctx, "outer")
			for range 2 {
				assert.ErrorIs(t, b.Execute(ctx, job{"bad"}, bus.Key("k")), errBoom)
			}
			return errors.Join(err, b.Execute(ctx, job{"good"}, bus.Key("k")))
		})
		requireReply(t, "done", b, "k")
		db.awaitNo("envelopes")
		assert.Equal(t, []string{"good", "good heard", "outer"}, db.effects())
		assert.Equal(t, 2, db.count("claims"))
		assert.Zero(t, db.count("claims WHERE state = 1"))
	})
}

func TestAnInnerClaimIsNotDoneForOthersBeforeTheOuterCommit(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		g := newGate(t)
		outer := func(ctx context.Context, b *bus.Bus) error {
			err := b.Execute(ctx, job{"inner"}, bus.Key("k"))
			g.pass()
			return err
		}
		a, b := nest(db, sql.LevelDefault, outer), nest(db, sql.LevelDefault, outer)
		first := inBackground(func() error { _, err := place(t.Context(), a, "k"); return err })
		receive(t, g.entered)
		for _, instance := range []*bus.Bus{a, b} {
			require.ErrorIs(t, instance.Execute(t.Context(), job{"inner"}, bus.Key("k")), dedup.ErrInFlight)
		}
		g.open()
		require.NoError(t, receive(t, first))
		require.NoError(t, b.Execute(t.Context(), job{"inner"}, bus.Key("k")))
		assert.Equal(t, 1, db.count("effects WHERE name = 'inner'"))
	})
}

func TestOuterHandlersThatShareInnerKeysHaveEachEffectOnce(t *testing.T) {
	for _, level := range isolationLevels {
		t.Run(level.String(), func(t *testing.T) {
			onEachStore(t, func(t *testing.T, db *database) {
				outer := func(ctx context.Context, b *bus.Bus) error {
					if err := db.write(ctx, "outer"); err != nil {
						return err
					}
					return b.Execute(ctx, job{"inner"}, bus.Key("shared"))
				}
				buses := []*bus.Bus{nest(db, level, outer), nest(db, level, outer)}
				require.NoError(t, errors.Join(atOnce(12, func(i int) error {
					_, err := placeRetried(t.Context(), buses[i%2], strconv.Itoa(i/2))
					return err
				})...))
				assert.Equal(t, 6, db.count("effects WHERE name = 'outer'"))
				assert.Equal(t, 1, db.count("effects WHERE name = 'inner'"))
			})
		})
	}
}

// busyClaims tells when a claim has had to wait for SQLite's write lock.
type busyClaims struct {
	*sqlite.Store
	met atomic.Bool
}

func (s *busyClaims) WriteClaims(ctx context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	answers, err := s.Store.WriteClaims(ctx, changes)
	if err == nil && answers[0].Verdict == dedup.Busy {
		s.met.Store(true)
	}
	return answers, err
}

func TestAnInnerCallDoesNotWaitForARepeatThatWaitsForItsTransaction(t *testing.T) {
	t.Parallel()
	db, g := newSQLite(t), newGate(t)
	store := &busyClaims{Store: db.openSQLite()}
	b := db.newBus(bus.Options{Store: store, Durability: durability.Options{StoreTimeout: patience / 2}})
	start(t, b,
		handlers.Command(func(ctx context.Context, _ charge) error {
			err := db.write(ctx, "outer")
			g.pass()
			return errors.Join(err, b.Execute(ctx, job{}, bus.Key("k")))
		}, handlers.Transactional()),
		handlers.Command(func(ctx context.Context, _ job) error { return db.write(ctx, "inner") }, idempotent(), handlers.Transactional()))

	outer := inBackground(func() error { return b.Execute(t.Context(), charge{}) })
	receive(t, g.entered)
	direct := inBackground(func() error { return b.Execute(t.Context(), job{}, bus.Key("k")) })
	testbus.Eventually(t, "the direct call waits for the lock", store.met.Load)
	g.open()
	require.ErrorIs(t, receive(t, outer), dedup.ErrInFlight)
	require.NoError(t, receive(t, direct))
	require.NoError(t, b.Execute(t.Context(), charge{}))
	assert.Equal(t, []string{"inner", "outer"}, db.effects())
}

func TestABrokenTransactionalStreamIsRetriedWithOneEffectForEachMessage(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		b := db.instance(handlers.ClientStream(func(ctx context.Context, jobs iter.Seq2[job, error]) (n int, err error) {
			for j, broken := range jobs {
				if broken != nil {
					break // even a handler that hides the break must not commit
				}
				n, err = n+1, errors.Join(err, db.write(ctx, j.Name))
			}
			return n, err
		}, handlers.Dedup(dedup.Deduplicated()), handlers.Transactional()))
		upload := func(breakAt int) error {
			_, err := bus.InvokeClientStream[int](t.Context(), b, func(yield func(job, error) bool) {
				for i := 0; i < 8 && i != breakAt; i++ {
					yield(job{fmt.Sprint(i)}, nil)
				}
				if breakAt >= 0 {
					yield(job{}, errBoom)
				}
			}, bus.Key("k"))
			return err
		}

		require.ErrorIs(t, upload(5), errBoom)
		assert.Empty(t, db.effects())
		require.NoError(t, upload(-1))
		require.ErrorIs(t, upload(-1), dedup.ErrDuplicate)
		assert.Equal(t, []string{"0", "1", "2", "3", "4", "5", "6", "7"}, db.effects())
	})
}
