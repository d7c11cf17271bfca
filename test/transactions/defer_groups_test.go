package transactions

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

const createCounters = `CREATE TABLE counters (id integer PRIMARY KEY, calls integer NOT NULL DEFAULT 0); INSERT INTO counters VALUES (0), (1), (2)`

func raise(counter int) string {
	return fmt.Sprint(`UPDATE counters SET calls = calls + 1 WHERE id = `, counter)
}

// rushUntilGrouped returns how many calls it made. On a starved machine, a whole rush may commit alone.
func (c *crowd) rushUntilGrouped() (calls int) {
	testbus.Eventually(c.t, "calls share a transaction", func() bool {
		c.rushSucceeds(calls, 32)
		calls += 32
		return c.transactions() < calls
	})
	return calls
}

func TestCallsThatAreReadyShareATransaction(t *testing.T) {
	onEachRoute(t, func(t *testing.T, route func(*postgres.Options)) {
		c := newCrowd(postgresShop(t, route, withConnections(t, 4)))
		c.assertCommitted(upTo(c.rushUntilGrouped()))
		c.assertNoHandlerRanTwice()
	})
}

func TestNoCallSuffersForAnotherInItsGroup(t *testing.T) {
	onEachRoute(t, func(t *testing.T, route func(*postgres.Options)) {
		const breaksAtOnce, breaksAtCommit, waits, crossesOneWay, crossesOtherWay, fenced, unencodable = 7, 19, 23, 31, 32, 47, 58
		c := newCrowd(postgresShop(t, route, withConnections(t, 8)))
		c.exec(createCounters + `; CREATE TABLE children (parent integer REFERENCES counters DEFERRABLE INITIALLY DEFERRED)`)
		// The pause sends both calls out of their group, and lets each lock its first row.
		const pause = `INSERT INTO children SELECT NULL::integer FROM pg_sleep(0.5)`
		c.also = map[int]body{
			breaksAtOnce:    deferring(`INSERT INTO counters VALUES (0, NULL)`),
			breaksAtCommit:  deferring(`INSERT INTO children VALUES (99)`),
			waits:           deferring(raise(0)),
			crossesOneWay:   deferring(raise(1), pause, raise(2)),
			crossesOtherWay: deferring(raise(2), pause, raise(1)),
			unencodable:     deferringOrder(struct{ Unknown complex128 }{}),
			fenced: func(context.Context) error {
				return errorOf(c.db.Exec(`UPDATE claims SET token = token # 1 WHERE client_key = $1`, noteOf(fenced)))
			},
		}
		locker, err := c.db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		require.NoError(t, errorOf(locker.Exec(`SELECT FROM counters WHERE id = 0 FOR NO KEY UPDATE`)))

		answers := c.rush(0, 64)
		committed := slices.DeleteFunc(upTo(64), func(n int) bool { return c.also[n] != nil })
		for _, n := range committed {
			assert.NoError(t, testbus.Receive(t, answers[n]), "call %d, while the row is locked", n)
		}
		assert.Equal(t, "23502", sqlStateOf(testbus.Receive(t, answers[breaksAtOnce])))
		assert.Equal(t, "23503", sqlStateOf(testbus.Receive(t, answers[breaksAtCommit])))
		assert.ErrorContains(t, testbus.Receive(t, answers[unencodable]), "encode")
		assert.ErrorIs(t, testbus.Receive(t, answers[fenced]), dedup.ErrClaimLost)
		crossed := 0
		for _, n := range []int{crossesOneWay, crossesOtherWay} {
			err := testbus.Receive(t, answers[n])
			if err == nil {
				committed, crossed = append(committed, n), crossed+1
			} else {
				assert.Equal(t, "40P01", sqlStateOf(err))
				assert.ErrorIs(t, err, dedup.ErrStoreUnavailable)
			}
		}
		assert.Positive(t, crossed)
		assert.Equal(t, 2, c.count(fmt.Sprint(`counters WHERE id > 0 AND calls = `, crossed)))

		assert.Empty(t, answers[waits])
		require.NoError(t, locker.Commit())
		assert.NoError(t, testbus.Receive(t, answers[waits]))
		c.assertCommitted(append(committed, waits))
		c.assertNoHandlerRanTwice()
	})
}

// The store's own time limits are out of the way, so a call that had to wait for the stuck ones would never end.
func TestStuckCallsLeaveConnectionsForTheOthers(t *testing.T) {
	t.Parallel()
	const setUp = createCounters + `; CREATE TABLE children (parent integer REFERENCES counters DEFERRABLE INITIALLY DEFERRED);
		CREATE TABLE slow_at_once (n integer); CREATE TABLE slow_at_commit (n integer);
		CREATE FUNCTION await_release() RETURNS trigger LANGUAGE plpgsql AS $$
			BEGIN WHILE (SELECT calls FROM counters WHERE id = 0) = 0 LOOP PERFORM pg_sleep(0.02); END LOOP; RETURN NULL; END $$;
		CREATE TRIGGER waits AFTER INSERT ON slow_at_once FOR EACH ROW EXECUTE FUNCTION await_release();
		CREATE CONSTRAINT TRIGGER waits AFTER INSERT ON slow_at_commit INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION await_release()`
	for _, statement := range []string{raise(0), `INSERT INTO children VALUES (0)`, `INSERT INTO slow_at_once VALUES (0)`, `INSERT INTO slow_at_commit VALUES (0)`} {
		t.Run(statement, func(t *testing.T) {
			const stuck, others = 12, 8
			c := newCrowd(postgresShop(t, withConnections(t, 8)))
			c.exec(setUp)
			c.also = map[int]body{}
			for n := range stuck {
				c.also[n] = deferring(statement)
			}
			locker, err := c.db.BeginTx(t.Context(), nil)
			require.NoError(t, err)
			defer locker.Rollback()
			require.NoError(t, errorOf(locker.Exec(`SELECT FROM counters WHERE id = 0 FOR UPDATE; `+raise(0))))

			answers := c.rush(0, stuck)
			testbus.Eventually(t, "the stuck calls take their half of the pool", func() bool {
				return c.store.(*postgres.Store).Pool().Stat().AcquiredConns() >= 4
			})
			c.rushSucceeds(stuck, others)

			require.NoError(t, locker.Commit())
			for _, answer := range answers {
				assert.NoError(t, testbus.Receive(t, answer))
			}
			c.assertCommitted(upTo(stuck + others))
		})
	}
}

func TestCallsThatUpdateTheSameRowsLoseNoUpdate(t *testing.T) {
	onEachRoute(t, func(t *testing.T, route func(*postgres.Options)) {
		const calls = 32
		c := newCrowd(postgresShop(t, route, withConnections(t, 4)))
		c.exec(createCounters)
		c.also = map[int]body{}
		for n := range calls {
			c.also[n] = deferring(raise(n%2), raise(1-n%2))
		}
		for n, answer := range c.rush(0, calls) {
			err := testbus.Receive(t, answer)
			if sqlStateOf(err) == "40P01" { // two that commit alone can deadlock, as any two transactions can
				err = c.call(t.Context(), n)
			}
			require.NoError(t, err)
		}
		c.assertCommitted(upTo(calls))
		assert.Equal(t, 2, c.count(fmt.Sprint(`counters WHERE calls = `, calls)))
	})
}

func TestAGroupWhoseAnswerIsLostIsNotSentAgain(t *testing.T) {
	onEachRoute(t, func(t *testing.T, route func(*postgres.Options)) {
		var proxy *servers.Proxy
		c := newCrowd(postgresShop(t, route, withConnections(t, 4), func(options *postgres.Options) {
			proxy, options.URL = testenv.PostgresProxy(t, options.URL)
		}))
		const marker = "the answer to this is lost"
		c.also = map[int]body{16: func(ctx context.Context) error {
			return postgres.Defer(ctx, `DELETE FROM orders WHERE note = $1`, marker)
		}}
		proxy.DropAnswerTo([]byte(marker))
		for n, answer := range c.rush(0, 32) {
			err := testbus.Receive(t, answer)
			if err == nil && n != 16 {
				continue
			}
			assert.ErrorIs(t, err, dedup.ErrStoreUnavailable)
			assert.NotErrorIs(t, err, dedup.ErrClaimLost, "a second try would have been fenced by the first")
			testbus.Eventually(t, "a final answer to the retry", func() bool {
				err := c.call(t.Context(), n)
				return err == nil || errors.Is(err, dedup.ErrDuplicate)
			})
		}
		c.assertCommitted(upTo(32))
	})
}

func TestCallsAtAStricterLevelCommitAlone(t *testing.T) {
	t.Parallel()
	const recordLevel = `ALTER TABLE orders ADD COLUMN level text DEFAULT current_setting('transaction_isolation')`
	for name, open := range map[string]func(*testing.T) *crowd{
		"the handler's": func(t *testing.T) *crowd {
			return newCrowd(postgresShop(t), handlers.Isolation(sql.LevelSerializable))
		},
		"the pool's": func(t *testing.T) *crowd {
			return newCrowd(postgresShop(t, func(options *postgres.Options) {
				options.URL = withParameter(t, options.URL, "default_transaction_isolation", "serializable")
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := open(t)
			c.exec(recordLevel)
			c.rushSucceeds(0, 16)
			assert.Equal(t, 16, c.transactions())
			assert.Equal(t, 16, c.count(`orders WHERE level = 'serializable'`))
		})
	}
}

func TestAPoolThatPreparesEachConnectionForItsCallIsObeyed(t *testing.T) {
	t.Parallel()
	c := newCrowd(postgresShop(t, withOwnPool(t, func(config *pgxpool.Config) {
		config.PrepareConn = func(ctx context.Context, conn *pgx.Conn) (bool, error) {
			n, _ := ctx.Value(callersNumber{}).(int)
			return true, errorOf(conn.Exec(ctx, `SELECT set_config('app.caller', $1, false)`, noteOf(n)))
		}
	})))
	c.exec(`ALTER TABLE orders ADD COLUMN caller text DEFAULT current_setting('app.caller', true)`)
	c.rushSucceeds(0, 16)
	assert.Equal(t, 16, c.count(`orders WHERE caller = note`))
}

func TestGroupedStatementsHaveThePoolsPlannerSettings(t *testing.T) {
	t.Parallel()
	c := newCrowd(postgresShop(t, withConnections(t, 4)))
	c.exec(`CREATE FUNCTION check_settings() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			ASSERT current_setting('enable_seqscan') = 'on' AND current_setting('plan_cache_mode') = 'auto' AND current_setting('synchronous_commit') = 'on';
			RETURN NULL;
		END $$;
		CREATE TRIGGER at_once AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION check_settings();
		CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON orders INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION check_settings()`)
	c.assertCommitted(upTo(c.rushUntilGrouped()))
}

func TestGroupsGoOnAfterTheirTableHasChanged(t *testing.T) {
	t.Parallel()
	c := newCrowd(postgresShop(t))
	calls := c.rushUntilGrouped()
	c.exec(`ALTER TABLE orders ALTER COLUMN note TYPE varchar(40), ADD COLUMN more integer`)
	require.NoError(t, errorOf(c.store.(*postgres.Store).Pool().Exec(t.Context(), `DO $$ DECLARE s text; BEGIN
		FOR s IN SELECT name FROM pg_prepared_statements WHERE name LIKE 'gulo%' LOOP EXECUTE format('DEALLOCATE %I', s); END LOOP; END $$`)))
	c.rushSucceeds(calls, 32)
	c.assertCommitted(upTo(calls + 32))
}
