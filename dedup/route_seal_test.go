package dedup_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
)

var errAfterCommit = errors.New("the route failed after its commit")

// sealing is a route that places an order, seals and commits, and then does what after says.
func (s shop) sealing(t *testing.T, after route) route {
	return func(ctx context.Context) (string, error) {
		tx := s.order(t)
		err := tx.seal(ctx)
		if err == nil {
			err = tx.commit()
		}
		if err != nil {
			return "", err
		}
		return after(ctx)
	}
}

func answer(reply string) route { return func(context.Context) (string, error) { return reply, nil } }

// other is a second instance, whose route answers "second".
func (s shop) other(t *testing.T, serve serveFunc, policy dedup.Policy) client {
	return serve(t, start(t, s.store, dedup.EngineOptions{}).Engine, policy, s.sealing(t, answer("second")))
}

// marker returns the reply column of the only claim.
func (s shop) marker(t *testing.T) (marker string) {
	assert.NoError(t, s.db.QueryRow(`SELECT reply FROM `+s.claims).Scan(&marker))
	return marker
}

// unaware hides what the store knows of markers, which leaves what a build without Seal sees.
type unaware struct{ dedup.Store }

func TestASealedRouteIsInFlightUntilItsReplyIsStored(t *testing.T) {
	inEachShop(t, func(t *testing.T, s shop, serve serveFunc) {
		ctx, committed := t.Context(), newGate(t)
		policy := dedup.Idempotent(dedup.Window(time.Hour))
		a := serve(t, start(t, s.store, dedup.EngineOptions{}).Engine, policy, s.sealing(t, func(context.Context) (string, error) {
			committed.pass()
			return "first", nil
		}))
		b := s.other(t, serve, policy)
		first := inBackground(func() string { return a(ctx, "k") })
		receive(t, committed.reached)

		// The stored form: done, for the whole window, with a marker and its deadline.
		var (
			state  int
			marker []byte
		)
		require.NoError(t, s.db.QueryRow(`SELECT state, reply FROM `+s.claims).Scan(&state, &marker))
		assert.Equal(t, 3, state)
		deadline, found := strings.CutPrefix(string(marker), "gulo:sealed:")
		require.True(t, found)
		claims, err := s.store.FindClaims(ctx, "k", 1)
		require.NoError(t, err)
		assert.Equal(t, time.Hour, claims[0].ExpiresAt.Sub(claims[0].SettledAt))
		assert.WithinDuration(t, claims[0].SettledAt.Add(30*time.Second), time.UnixMicro(int64(binary.BigEndian.Uint64([]byte(deadline)))), 10*time.Second)

		older := dedup.NewEngine(unaware{s.store}, dedup.EngineOptions{})
		require.NoError(t, older.Start(ctx))
		defer func() { assert.NoError(t, older.Stop(ctx)) }()
		assert.Equal(t, "REPLY_UNAVAILABLE", serve(t, older, policy, answer("older"))(ctx, "k"))
		assert.Equal(t, "IN_FLIGHT", a(ctx, "k"))
		assert.Equal(t, "IN_FLIGHT", b(ctx, "k"))

		committed.open()
		assert.Equal(t, "first", receive(t, first))
		assert.Equal(t, "first", b(ctx, "k"))
		assert.Equal(t, "first", serve(t, older, policy, answer("older"))(ctx, "k"))
		assert.Equal(t, 1, s.countOrders(t))
	})
}

func TestAKeyStaysWhateverFailsAfterASealedCommit(t *testing.T) {
	failures := map[string]route{
		"error": func(context.Context) (string, error) { return "", errAfterCommit },
		"kept":  func(context.Context) (string, error) { return "", dedup.Keep(errAfterCommit) },
		"freed": func(context.Context) (string, error) { return "", dedup.Release(errAfterCommit) },
		"panic": func(context.Context) (string, error) { panic(errAfterCommit) },
	}
	inEachShop(t, func(t *testing.T, s shop, serve serveFunc) {
		engine := start(t, s.store, dedup.EngineOptions{}).Engine
		for refusal, policy := range map[string]dedup.Policy{"REPLY_UNAVAILABLE": dedup.Idempotent(), "DUPLICATE": dedup.Deduplicated(dedup.AtMostOnce())} {
			b := s.other(t, serve, policy)
			for name, failure := range failures {
				assert.Equal(t, "failed", serve(t, engine, policy, s.sealing(t, failure))(t.Context(), refusal+name), name)
				assert.Equal(t, refusal, b(t.Context(), refusal+name), name)
			}
		}
		assert.Equal(t, 2*len(failures), s.countOrders(t))
	})
}

func TestASealedKeyOutlivesItsProcessAndGetsALateReply(t *testing.T) {
	inEachShop(t, func(t *testing.T, s shop, serve serveFunc) {
		ctx, dying := t.Context(), start(t, s.store, dedup.EngineOptions{Lease: shortLease})
		a := serve(t, dying.Engine, dedup.Idempotent(), s.sealing(t, func(context.Context) (string, error) {
			dying.link.cut()
			return "first", nil
		}))
		b := s.other(t, serve, dedup.Idempotent())
		eventually(t, func() bool { return a(ctx, "k") == "first" }, "the first call succeeds")
		eventually(t, func() bool {
			got := b(ctx, "k")
			assert.Contains(t, []string{"IN_FLIGHT", "REPLY_UNAVAILABLE"}, got)
			return got != "IN_FLIGHT"
		}, "the marker's deadline passes")

		dying.link.mend()
		eventually(t, func() bool { return b(ctx, "k") == "first" }, "the reply is stored")
		assert.Equal(t, 1, s.countOrders(t))
	})
}

func TestARenewalRefusedByTheClaimsOwnSealIsNotALostClaim(t *testing.T) {
	inEachShop(t, func(t *testing.T, s shop, serve serveFunc) {
		a := serve(t, start(t, s.store, dedup.EngineOptions{Lease: 3 * shortLease}).Engine, dedup.Idempotent(), s.sealing(t, func(ctx context.Context) (string, error) {
			for range 2 { // by the second renewal, the engine has acted on the first
				before := s.marker(t)
				assert.Eventually(t, func() bool { return s.marker(t) > before }, patience, 20*time.Millisecond, "the deadline moves")
			}
			return "first", ctx.Err()
		}))
		assert.Equal(t, "first", a(t.Context(), "k"))
		assert.Equal(t, "first", s.other(t, serve, dedup.Idempotent())(t.Context(), "k"))
	})
}

func TestASealedKeyOutlastsAShortWindowWhileItsRouteRuns(t *testing.T) {
	const window = 10 * time.Millisecond
	inEachShop(t, func(t *testing.T, s shop, serve serveFunc) {
		policy := dedup.Idempotent(dedup.Window(window))
		b := s.other(t, serve, policy)
		a := serve(t, start(t, s.store, dedup.EngineOptions{Lease: 6 * shortLease}).Engine, policy, s.sealing(t, func(context.Context) (string, error) {
			sealed := s.marker(t)
			time.Sleep(2 * window)
			assert.Equal(t, "IN_FLIGHT", b(t.Context(), "k"), "after the seal")
			assert.Eventually(t, func() bool { return s.marker(t) != sealed }, patience, 20*time.Millisecond, "the claim is renewed")
			time.Sleep(2 * window)
			assert.Equal(t, "IN_FLIGHT", b(t.Context(), "k"), "after a renewal")
			return "first", nil
		}))
		assert.Equal(t, "first", a(t.Context(), "k"))
		assert.Equal(t, 1, s.countOrders(t))

		time.Sleep(2 * window)
		assert.Equal(t, "second", b(t.Context(), "k"), "the window counts from the reply")
	})
}

func TestASealedKeyOutlastsACommitThatTakesLongerThanItsLeaseAndWindow(t *testing.T) {
	inEachShop(t, func(t *testing.T, s shop, serve serveFunc) {
		if s.singleWriter {
			return // its sealed transaction is ended after a lease
		}
		ctx, b := t.Context(), s.other(t, serve, dedup.Idempotent())
		change := func(statement string) {
			_, err := s.db.Exec(statement)
			assert.NoError(t, err)
		}
		renewals := strings.TrimSuffix(s.claims, "s") + "_renewals"
		a := serve(t, start(t, s.store, dedup.EngineOptions{Lease: time.Hour}).Engine, dedup.Idempotent(), s.sealing(t, func(context.Context) (string, error) {
			// As a slow commit leaves it: the seal's times have passed, and the lease was renewed meanwhile.
			change(`INSERT INTO ` + renewals + ` SELECT id, token, now() + '1 hour' FROM ` + s.claims)
			change(`UPDATE ` + s.claims + ` SET reply = 'gulo:sealed:'::bytea || int8send(1)`)
			assert.Equal(t, "IN_FLIGHT", b(ctx, "k"), "past the marker's deadline")
			change(`UPDATE ` + s.claims + ` SET expires_at = claimed_at, sweep_at = claimed_at`)
			swept, err := s.store.SweepClaims(ctx, 10)
			assert.NoError(t, err)
			assert.Zero(t, swept)
			assert.Equal(t, "IN_FLIGHT", b(ctx, "k"), "past the window")
			assert.Equal(t, 1, s.countOrders(t))

			change(`UPDATE ` + renewals + ` SET expires_at = now()`)
			assert.Equal(t, "second", b(ctx, "k"), "past the lease too")
			return "first", nil
		}))
		assert.Equal(t, "first", a(ctx, "k"))
	})
}

func TestASealThatRollsBackIsAsIfItWasNeverMade(t *testing.T) {
	inEachShop(t, func(t *testing.T, s shop, serve serveFunc) {
		ctx, engine, b := t.Context(), start(t, s.store, dedup.EngineOptions{}).Engine, s.other(t, serve, dedup.Idempotent())
		after := func(then route) client {
			return serve(t, engine, dedup.Idempotent(), func(ctx context.Context) (string, error) {
				tx := s.order(t)
				assert.NoError(t, tx.seal(ctx))
				assert.NoError(t, tx.rollback())
				return then(ctx)
			})
		}
		assert.Equal(t, "failed", after(func(context.Context) (string, error) { return "", errors.New("sold out") })(ctx, "fails"))
		assert.Equal(t, "second", b(ctx, "fails"))
		assert.Equal(t, "nothing to do", after(answer("nothing to do"))(ctx, "succeeds"))
		assert.Equal(t, "nothing to do", b(ctx, "succeeds"))
		assert.Equal(t, "retried", after(s.sealing(t, answer("retried")))(ctx, "retries"))
		assert.Equal(t, "retried", b(ctx, "retries"))
		assert.Equal(t, 2, s.countOrders(t))
	})
}

func TestATransactionMaySealTwiceButASecondOneCannotCommit(t *testing.T) {
	inEachShop(t, func(t *testing.T, s shop, serve serveFunc) {
		a := serve(t, start(t, s.store, dedup.EngineOptions{}).Engine, dedup.Idempotent(), func(ctx context.Context) (string, error) {
			tx := s.order(t)
			assert.NoError(t, errors.Join(tx.exec(`SAVEPOINT s`), tx.seal(ctx), tx.exec(`ROLLBACK TO s`), tx.seal(ctx), tx.seal(ctx), tx.commit()))

			retry := s.order(t) // as after a commit whose answer was lost
			assert.ErrorContains(t, retry.seal(ctx), "an earlier transaction of this request has sealed")
			assert.Error(t, retry.commit())
			return "first", ctx.Err()
		})
		assert.Equal(t, "first", a(t.Context(), "k"))
		assert.Equal(t, "first", a(t.Context(), "k"))
		assert.Equal(t, 1, s.countOrders(t))
	})
}

func TestARouteWhoseClaimWasTakenOverCannotCommit(t *testing.T) {
	inEachShop(t, func(t *testing.T, s shop, serve serveFunc) {
		ctx, stalled := t.Context(), newGate(t)
		a := serve(t, start(t, s.store, dedup.EngineOptions{Lease: time.Hour}).Engine, dedup.Idempotent(), func(ctx context.Context) (string, error) {
			if s.singleWriter {
				stalled.pass()
			}
			tx := s.order(t)
			stalled.pass()
			assert.NoError(t, tx.exec(`SAVEPOINT before_seal`))
			assert.ErrorIs(t, tx.seal(ctx), dedup.ErrClaimLost)
			_ = tx.exec(`ROLLBACK TO before_seal`)
			return "first", tx.commit()
		})
		first := inBackground(func() string { return a(ctx, "k") })
		receive(t, stalled.reached)
		_, err := s.db.Exec(`UPDATE ` + s.claims + ` SET expires_at = claimed_at`) // unknown to its owner, the lease ends
		require.NoError(t, err)
		assert.Equal(t, "second", s.other(t, serve, dedup.Idempotent())(ctx, "k"))

		stalled.open()
		assert.Equal(t, "IN_FLIGHT", receive(t, first))
		assert.Equal(t, "second", a(ctx, "k"))
		assert.Equal(t, 1, s.countOrders(t))
	})
}

func TestARouteThatFreezesAfterItsSealLosesItsTransactionWithItsLease(t *testing.T) {
	inEachShop(t, func(t *testing.T, s shop, serve serveFunc) {
		ctx, frozen, process := t.Context(), newGate(t), start(t, s.store, dedup.EngineOptions{Lease: shortLease})
		a := serve(t, process.Engine, dedup.Idempotent(), func(ctx context.Context) (string, error) {
			tx := s.order(t)
			err := tx.seal(ctx)
			if err != nil {
				return "", err
			}
			process.link.cut()
			frozen.pass()
			return "first", tx.commit()
		})
		b := s.other(t, serve, dedup.Idempotent())
		first := inBackground(func() string { return a(ctx, "k") })
		receive(t, frozen.reached)
		eventually(t, func() bool { return b(ctx, "k") == "second" }, "a retry runs")

		process.link.mend()
		frozen.open()
		assert.NotEqual(t, "first", receive(t, first))
		assert.Equal(t, "second", b(ctx, "k"))
		assert.Equal(t, 1, s.countOrders(t))
	})
}

func TestAFailedSealHasRolledBack(t *testing.T) {
	inEachShop(t, func(t *testing.T, s shop, serve serveFunc) {
		refused := func(ctx context.Context) error {
			tx := s.order(t)
			err := tx.seal(ctx)
			assert.Error(t, tx.commit(), "the commit after %v", err)
			return err
		}
		engine, kept := start(t, s.store, dedup.EngineOptions{}).Engine, make(chan context.Context, 1)
		assert.Equal(t, "failed", serve(t, engine, dedup.Idempotent(), func(ctx context.Context) (string, error) {
			kept <- context.WithoutCancel(ctx)
			ended, cancel := context.WithCancel(ctx)
			cancel()
			assert.ErrorIs(t, refused(ended), context.Canceled)
			return "", errors.New("not sealed")
		})(t.Context(), "k"))
		assert.ErrorContains(t, refused(receive(t, kept)), "its request has ended")

		elsewhere := start(t, newSQLite(t), dedup.EngineOptions{}).Engine
		assert.Equal(t, "failed", serve(t, elsewhere, dedup.Idempotent(), func(ctx context.Context) (string, error) {
			err := refused(ctx)
			assert.ErrorContains(t, err, "the claim is in another store")
			return "", err
		})(t.Context(), "k"))

		assert.Zero(t, s.countOrders(t))
		assert.Equal(t, "second", s.other(t, serve, dedup.Idempotent())(t.Context(), "k"))
	})
}

func TestSealDoesNothingForACallWithoutAClaim(t *testing.T) {
	inEachShop(t, func(t *testing.T, s shop, serve serveFunc) {
		b := s.other(t, serve, dedup.Idempotent(dedup.Optional()))
		assert.Equal(t, "second", b(t.Context(), ""))
		assert.Equal(t, "second", b(t.Context(), ""))
		assert.Equal(t, 2, s.countOrders(t))
	})
}

func TestConcurrentSealingCallsEachTakeEffectOnceAndKeepTheirOwnReply(t *testing.T) {
	inEachShop(t, func(t *testing.T, s shop, serve serveFunc) {
		const keys = 20
		var instances [2]client
		for i := range instances {
			policy := dedup.Idempotent(dedup.Wait(patience))
			instances[i] = serve(t, start(t, s.store, dedup.EngineOptions{}).Engine, policy, s.sealing(t, func(ctx context.Context) (string, error) {
				return dedup.DownstreamKey(ctx, "reply"), nil
			}))
		}
		var (
			replies [keys][4]string
			calls   sync.WaitGroup
		)
		for key := range keys {
			for i := range replies[key] {
				calls.Go(func() { replies[key][i] = instances[i%2](t.Context(), fmt.Sprint(key)) })
			}
		}
		calls.Wait()
		distinct := map[string]bool{}
		for _, got := range replies {
			assert.Len(t, got[0], 64)
			assert.Equal(t, [4]string{got[0], got[0], got[0], got[0]}, got)
			distinct[got[0]] = true
		}
		assert.Len(t, distinct, keys)
		assert.Equal(t, keys, s.countOrders(t))
	})
}
