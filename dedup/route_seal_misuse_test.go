package dedup_test

import (
	"context"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/manifest"
)

func TestABusHandlerCannotSeal(t *testing.T) {
	s := sqliteShop(t)
	b := bus.New(bus.Options{Store: s.store, Durability: deduplicating})
	b.Register(handlers.Command(func(ctx context.Context, _ Charge) error {
		tx := s.order(t)
		err := tx.seal(ctx)
		assert.Error(t, tx.commit())
		return err
	}, handlers.Dedup(dedup.Deduplicated(dedup.Optional()))))
	startAndStop(t, b)
	require.ErrorContains(t, b.Execute(t.Context(), Charge{}, bus.Key("k")), "called by a bus handler")
	require.ErrorContains(t, b.Execute(t.Context(), Charge{}), "called by a bus handler")
	assert.Zero(t, s.countOrders(t))
}

func TestNothingCommitsAfterASealInASavepointOrBesideOpenRows(t *testing.T) {
	s := postgresShop(t, "")
	store, guard := s.store.(*postgres.Store), start(t, s.store, dedup.EngineOptions{}).guard(t, dedup.Deduplicated())
	for key, want := range map[string]string{"savepoint": "give it the outermost one", "rows": "busy", "both": "give it the outermost one"} {
		got := call(t.Context(), guard, key, func(ctx context.Context) ([]byte, error) {
			outermost, err := store.Pool().Begin(ctx)
			require.NoError(t, err)
			_, err = outermost.Exec(ctx, `INSERT INTO `+s.orders+` VALUES (1)`)
			require.NoError(t, err)
			tx, closeRows := outermost, func() {}
			if key != "rows" {
				tx, err = outermost.Begin(ctx)
				require.NoError(t, err)
			}
			if key != "savepoint" {
				rows, err := tx.Query(ctx, `SELECT generate_series(1, 10)`)
				require.NoError(t, err)
				closeRows = rows.Close
			}
			assert.ErrorContains(t, store.Seal(ctx, tx), want)
			closeRows()
			return nil, outermost.Commit(ctx)
		})
		require.Error(t, got.err, key)
	}

	got := call(t.Context(), guard, "sql rows", func(ctx context.Context) ([]byte, error) {
		tx, err := s.db.Begin()
		require.NoError(t, err)
		rows, err := tx.Query(`INSERT INTO ` + s.orders + ` SELECT generate_series(1, 10) RETURNING n`)
		require.NoError(t, err)
		defer rows.Close()
		assert.Error(t, store.SQLSeal(ctx, tx))
		return nil, tx.Commit()
	})
	require.Error(t, got.err)
	assert.Zero(t, s.countOrders(t))
	eventually(t, func() bool { return store.Pool().Stat().AcquiredConns() == 0 }, "no connection leaks")
}

func TestSealDoesNotCommitAloneOnceSQLiteHasRolledBack(t *testing.T) {
	s := sqliteShop(t)
	_, err := s.db.Exec(`CREATE UNIQUE INDEX one_order ON orders (n)`)
	require.NoError(t, err)
	guard := start(t, s.store, dedup.EngineOptions{}).guard(t, dedup.Deduplicated())
	got := call(t.Context(), guard, "k", func(ctx context.Context) ([]byte, error) {
		tx := s.order(t)
		require.Error(t, tx.exec(`INSERT OR ROLLBACK INTO orders VALUES (1)`))
		assert.ErrorContains(t, tx.seal(ctx), "already rolled the transaction back")
		return nil, tx.commit()
	})
	require.Error(t, got.err)
	require.NoError(t, call(t.Context(), guard, "k", succeed).err, "the key is free")
}

func TestACommitThatLandsWhileItsClaimIsBeingSettledGetsItsReply(t *testing.T) {
	s := postgresShop(t, "")
	process := start(t, s.store, dedup.EngineOptions{})
	guard := process.guard(t, dedup.Idempotent())
	got := call(t.Context(), guard, "k", func(ctx context.Context) ([]byte, error) {
		tx, writes := s.order(t), 0
		process.link.with(func([]dedup.Change) ([]dedup.Answer, error) {
			writes++
			if writes == 2 { // the first has found no marker
				assert.NoError(t, tx.commit())
			}
			return nil, nil
		})
		return []byte("first"), tx.seal(ctx)
	})
	require.NoError(t, got.err)
	assert.Equal(t, "first", string(call(t.Context(), guard, "k", succeed).Reply))
}

func TestSealedByRouteIsStatedCheckedAndWatched(t *testing.T) {
	s, policy := sqliteShop(t), dedup.Idempotent(dedup.SealedByRoute(), dedup.Optional())
	assert.Equal(t, manifest.ExactlyOnceWhenSealed, port.Describe(manifest.KindHTTP, "POST /orders", policy.Rules(), false).Guarantee)
	assert.Equal(t, manifest.AtLeastOnce, port.Describe(manifest.KindHTTP, "POST /orders", dedup.Idempotent().Rules(), false).Guarantee)

	process := start(t, s.store, dedup.EngineOptions{})
	_, err := process.Guard(dedup.Operation{Name: "pay", Message: reflect.TypeFor[Charge]()}, policy)
	require.ErrorContains(t, err, "is for a route or an RPC")
	_, err = dedup.NewEngine(unaware{s.store}, dedup.EngineOptions{}).Guard(dedup.Operation{Name: "pay"}, policy)
	require.ErrorContains(t, err, "needs its claims in PostgreSQL or SQLite")

	forgetful := serveHTTP(t, process.Engine, policy, answer("unsealed"))
	assert.Equal(t, "sealed", serveHTTP(t, process.Engine, policy, s.sealing(t, answer("sealed")))(t.Context(), "a"))
	assert.Equal(t, "unsealed", forgetful(t.Context(), ""))
	assert.Empty(t, process.log.String())
	assert.Equal(t, "unsealed", forgetful(t.Context(), "b"))
	assert.Equal(t, "unsealed", forgetful(t.Context(), "c"))
	assert.Equal(t, 1, strings.Count(process.log.String(), "succeeded without sealing"))
}
