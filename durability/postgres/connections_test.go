package postgres_test

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func prepared(t *testing.T, options postgres.Options) *postgres.Store {
	t.Helper()
	store := open(t, options)
	require.NoError(t, store.PrepareClaims(t.Context()))
	return store
}

func newClaim(token int64) dedup.Change {
	claim := dedup.Change{Action: dedup.ActionClaim, Token: token, Lease: time.Hour, Window: time.Hour}
	_, _ = rand.Read(claim.ID[:])
	return claim
}

func write(t *testing.T, store *postgres.Store, changes ...dedup.Change) (verdicts []dedup.Verdict) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	answers, err := store.WriteClaims(ctx, changes)
	require.NoError(t, err)
	for _, answer := range answers {
		require.NoError(t, answer.Err)
		verdicts = append(verdicts, answer.Verdict)
	}
	return verdicts
}

func TestTheStoresSettingsNeverReachOtherClientsOfAPooler(t *testing.T) {
	pooled := with(t, testenv.PgBouncer(t, testenv.PostgresURL(t)), "default_query_exec_mode", "cache_describe")
	store := prepared(t, postgres.Options{URL: pooled, Schema: fresh(t).Schema, DisableListen: true})
	require.Equal(t, []dedup.Verdict{dedup.Applied}, write(t, store, newClaim(1)))

	// Open transactions hold one server connection each, so these see all that the store has used.
	for range 3 {
		tx, err := store.Pool().Begin(t.Context())
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, tx.Rollback(context.Background())) })
		var settings string
		require.NoError(t, tx.QueryRow(t.Context(), `SELECT current_setting('enable_seqscan') || current_setting('lock_timeout')`).Scan(&settings))
		assert.Equal(t, "on0", settings)
	}
}

func TestALockIsWaitedForOnlyBrieflyWhateverThePoolsHooksAndMode(t *testing.T) {
	for name, change := range map[string]func(*pgxpool.Config){
		"by default": func(*pgxpool.Config) {},
		"in simple protocol": func(c *pgxpool.Config) {
			c.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol
		},
		"with sessions that are reset": func(c *pgxpool.Config) {
			c.PrepareConn = func(ctx context.Context, conn *pgx.Conn) (bool, error) {
				_, err := conn.Exec(ctx, `RESET ALL`)
				return true, err
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			options := fresh(t)
			config, err := pgxpool.ParseConfig(options.URL)
			require.NoError(t, err)
			change(config)
			pool, err := pgxpool.NewWithConfig(t.Context(), config)
			require.NoError(t, err)
			t.Cleanup(pool.Close)
			store, held := prepared(t, postgres.Options{Pool: pool, Schema: options.Schema}), newClaim(1)
			write(t, store, held)

			require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
				_, err := tx.Exec(t.Context(), `UPDATE `+pgx.Identifier{options.Schema, "claims"}.Sanitize()+` SET reply = ''`)
				held.Token++
				for range 2 { // the second time, it reads first
					assert.Equal(t, []dedup.Verdict{dedup.Refused, dedup.Applied}, write(t, store, held, newClaim(3)))
				}
				return err
			}))
		})
	}
}

func TestAClaimNeverAnswersForAnotherIDThatSharesItsSlot(t *testing.T) {
	store, first := prepared(t, fresh(t)), newClaim(1)
	second := first
	second.ID[len(second.ID)-1]++
	second.Token++
	require.Equal(t, []dedup.Verdict{dedup.Applied}, write(t, store, first))
	for range 2 { // the second time, it reads first
		assert.Equal(t, []dedup.Verdict{dedup.Busy}, write(t, store, second))
	}
	released, err := store.ForceClaim(t.Context(), second.ID, dedup.ActionRelease)
	require.NoError(t, err)
	assert.False(t, released)
}

func TestAClaimThatWasWrittenIsNeverAnsweredAsBusy(t *testing.T) {
	options := fresh(t)
	store, repeat, schema := prepared(t, options), newClaim(1), pgx.Identifier{options.Schema}.Sanitize()
	write(t, store, repeat)
	repeat.Token++

	// The insert lasts until a lock on the table has queued behind it, which then keeps out all that follows.
	_, err := store.Pool().Exec(t.Context(), strings.ReplaceAll(`
		CREATE FUNCTION {schema}.linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			WHILE NOT EXISTS (SELECT FROM pg_locks WHERE relation = TG_RELID AND NOT granted) LOOP PERFORM pg_sleep(0.001); END LOOP;
			RETURN NULL;
		END $$;
		CREATE TRIGGER linger AFTER INSERT ON {schema}.claims EXECUTE FUNCTION {schema}.linger()`, "{schema}", schema))
	require.NoError(t, err)
	ended := make(chan error, 1)
	go func() {
		_, err := store.WriteClaims(t.Context(), []dedup.Change{repeat, newClaim(3)})
		ended <- err
	}()
	require.NoError(t, pgx.BeginFunc(t.Context(), store.Pool(), func(tx pgx.Tx) (err error) {
		for inserting := false; !inserting && err == nil; {
			err = tx.QueryRow(t.Context(), `SELECT EXISTS (SELECT FROM pg_locks WHERE relation = $1::text::regclass AND mode = 'RowExclusiveLock'
				AND pid IN (SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep')) FROM pg_stat_clear_snapshot()`, schema+".claims").Scan(&inserting)
		}
		if err == nil {
			_, err = tx.Exec(t.Context(), `LOCK `+schema+`.claims`)
			assert.ErrorContains(t, <-ended, "claims were made")
		}
		return err
	}))
}
