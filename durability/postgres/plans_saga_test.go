package postgres_test

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/deferral"
	"github.com/gulobus/gulo/internal/sagas"
)

// fillSagas gives each instance a timer, a parked message and a trouble.
const fillSagas = `
	WITH made AS (
		INSERT INTO gulo.sagas (key, status, saga, queue, tenant, id) SELECT md5(n::text)::uuid, 'running', 's', 'q', '', '' FROM generate_series(1, 30000) AS n
		RETURNING key, number, 'gulo.saga:' || replace(key::text, '-', '') AS name
	), timers AS (
		INSERT INTO gulo.envelopes (queue, group_key, name, handler, message_id, ticket, blocked, visible_at)
		SELECT 'q', '', '', '', '', name || ':timer', false, now() + interval '1 day' FROM made
	), parked AS (
		INSERT INTO gulo.saga_parked SELECT key, number, now(), 'q', '', '', '', '', name || ':command' FROM made
	)
	INSERT INTO gulo.saga_troubles SELECT -number, key, 0, true, false, 'step', '', '', '', '', '' FROM made`

func TestTheCostOfASagasStepDoesNotDependOnStatistics(t *testing.T) {
	t.Parallel()
	m := newMeter(t)
	store := storeWithTables(t, m.options(t))
	// The server settles on one plan for a statement after five runs.
	warm := func(store *postgres.Store) {
		for range 7 {
			sagaStatements(t, m, store)
		}
	}
	// Reading any of the tables whole takes more than 250 buffers.
	check := func(statistics string, store *postgres.Store) {
		warm(store)
		for name, cost := range sagaStatements(t, m, store) {
			assert.Less(t, cost, 200, "%s, with statistics from %s", name, statistics)
		}
	}

	runSQL(t, m.conn, fillSagas, `DELETE FROM gulo.sagas`, `DELETE FROM gulo.envelopes`, `DELETE FROM gulo.saga_parked`, `DELETE FROM gulo.saga_troubles`, `VACUUM ANALYZE`)
	warm(store)
	runSQL(t, m.conn, fillSagas)
	check("an empty table, and plans made then", store)
	check("an empty table", open(t, m.options(t)))
	runSQL(t, m.conn, `ANALYZE`)
	check("a full table", store)
}

// sagaStatements returns the buffers that each part of an instance's life takes.
func sagaStatements(t *testing.T, m meter, store *postgres.Store) map[string]int {
	costs, ctx, kept := map[string]int{}, t.Context(), sagas.StoreOf(store)
	measure := func(name string, work func() error) {
		costs[name] = m.buffers(t, func() { require.NoError(t, work()) })
	}
	instance := sagas.Identity{Saga: "s", ID: rand.Text()}
	ask := sagas.Ask{Key: instance.Key(), Creates: true, Identity: instance, Queue: "reviews"}
	require.NoError(t, store.Enqueue(ctx, []durability.Entry{{Queue: instance.ID}}))
	fetched, err := store.Fetch(ctx, instance.ID, 1, time.Hour)
	require.NoError(t, err)
	ask.Receipt = fetched[0].Receipt
	change := &sagas.Change{
		Key: ask.Key, Status: sagas.Running, Queue: "reviews", Cancels: []sagas.Cancel{{Ticket: ask.Key.Ticket(sagas.LinkTimer)}},
		Park: ask.Receipt.Sequence, Release: true, Expire: &durability.Failure{}, Noted: []int64{1},
	}

	for _, name := range []string{"first turn", "turn"} {
		measure(name, func() error {
			turns, err := kept.(sagas.TurnTaker).TakeTurns(ctx, []sagas.Ask{ask})
			change.Token = turns[0].Token
			return err
		})
	}
	measure("save in a group", func() error {
		grouper, _ := ability.Find[deferral.Grouper](store)
		assert.Zero(t, grouper.CommitGroup(ctx, []*deferral.Commit{{Saga: change}})[0])
		return nil
	})
	measure("turn and save in a transaction", func() error { return changeInTransaction(ctx, store, ask, change) })
	measure("die", func() error {
		err := kept.Link(ctx, ask)
		settleAs(t, store, durability.Dead, durability.Failure{}, fetched)
		return err
	})
	measure("look", func() error {
		pending, pendingErr := kept.Pending(ctx, ask.Key, 10)
		change.Resolved = []int64{pending.Troubles[0].Letter}
		_, _, readErr := kept.Read(ctx, ask.Key)
		_, backlogErr := kept.HasBacklog(ctx, ask.Key, "q")
		_, troubleErr := kept.HasTrouble(ctx, 1)
		return errors.Join(pendingErr, readErr, backlogErr, troubleErr)
	})
	change.KeepFor, change.Park = time.Microsecond, 0
	measure("resolve", func() error { return changeInTransaction(ctx, store, ask, change) })
	measure("sweep", func() error {
		_, err := store.SweepEnvelopes(ctx, 10)
		return err
	})
	return costs
}

func changeInTransaction(ctx context.Context, store *postgres.Store, ask sagas.Ask, change *sagas.Change) error {
	tx, err := store.Begin(ctx, 0)
	if err != nil {
		return err
	}
	turn, err := tx.(sagas.Tx).TakeSagaTurn(ctx, ask)
	change.Token = turn.Token
	return errors.Join(err, tx.(sagas.Tx).SaveSaga(ctx, change), tx.Commit(ctx, durability.Seal{}))
}
