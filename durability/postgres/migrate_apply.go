package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/migration"
	"github.com/gulobus/gulo/internal/pause"
)

const (
	// The pause after a lock was not to be had doubles from the first to the longest.
	firstMigrationPause   = 25 * time.Millisecond
	longestMigrationPause = 500 * time.Millisecond
)

// migrateTo returns once the part has at least that version, whoever applied it.
func (s *Store) migrateTo(ctx context.Context, part durability.Part, target int) error {
	pool, err := pgxpool.NewWithConfig(ctx, s.untuned.Copy()) // it connects only if there is something to migrate
	if err != nil {
		return err
	}
	defer pool.Close()
	m := migrator{store: s, pool: pool, part: part}
	for wait := firstMigrationPause; ; {
		applied, err := s.version(ctx, part)
		switch {
		case err != nil || applied >= target:
			return err
		case s.options.DisableMigrations:
			return migrations.Disabled(part, string(s.schema), applied)
		}
		advanced, err := m.tryToAdvance(ctx, applied)
		if err == nil && !advanced {
			pause.For(ctx, wait)
			wait, err = min(2*wait, longestMigrationPause), ctx.Err()
		}
		if err != nil {
			return fmt.Errorf("migrate the %s schema in %q: %w", part, s.schema, err)
		}
	}
}

// migrator changes one part's tables.
type migrator struct {
	store *Store
	pool  *pgxpool.Pool
	part  durability.Part
}

// tryToAdvance takes the part past a version, unless another migrator or a table's lock is in the way.
//
// It holds the migrators' lock in a transaction, which a pooler keeps whole. It
// does not wait for that lock, since waiters could take all of a pooler's connections.
func (m migrator) tryToAdvance(ctx context.Context, from int) (advanced bool, err error) {
	// Creation shares its lock with the first release, and with the other part, which needs the same schema.
	lock := "gulo migration " + string(m.store.schema)
	if from >= migration.First {
		lock = "gulo " + string(m.part) + " upgrade " + string(m.store.schema)
	}
	err = pgx.BeginTxFunc(ctx, m.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		err := tx.QueryRow(ctx, `SELECT pg_try_advisory_xact_lock(hashtextextended($1, 0))`, lock).Scan(&advanced)
		if err != nil || !advanced {
			return err
		}
		applied, err := m.store.versionThrough(m.part, func(template string, args []any, into ...any) error {
			return tx.QueryRow(ctx, m.store.sql(template), args...).Scan(into...)
		})
		switch {
		case err != nil || applied != from:
			return err
		case applied < migration.First:
			return m.create(ctx, tx)
		default:
			return m.upgrade(ctx, tx, migrations.Steps(m.part)[applied])
		}
	})
	if refusal := rejected(err); refusal != nil && (refusal.Code == codeLockNotAvailable || refusal.Code == codeDeadlock) {
		return false, nil
	}
	return advanced, err
}

// create applies every step at once, since nobody uses the tables yet.
func (m migrator) create(ctx context.Context, tx pgx.Tx) error {
	var schemaExists bool
	err := tx.QueryRow(ctx, `SELECT to_regnamespace($1) IS NOT NULL`, m.store.sql(`{schema}`)).Scan(&schemaExists)
	if err != nil {
		return err
	}
	script := createBaseTable(m.part) + createLaterTable(m.part)
	if !schemaExists { // even with IF NOT EXISTS, creating a schema takes a right that its owner may lack
		script = createSchema + script
	}
	for _, step := range migrations.Steps(m.part) {
		script += inTransaction(step) + "\n" + recordStep(m.part, step)
	}
	_, err = tx.Exec(ctx, m.store.schema.fill(script))
	return err
}

// upgrade applies one step to tables that are in use.
func (m migrator) upgrade(ctx context.Context, tx pgx.Tx, step migration.Step) error {
	script := "SET LOCAL lock_timeout = " + migrationLockWait + ";\n" + createLaterTable(m.part)
	indexes := concurrentIndexes(step)
	if len(indexes) == 0 {
		script += step.SQL + "\n"
	} else {
		// This statement also ends the last one's snapshot, which the builds would wait for.
		_, err := tx.Exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = 0`)
		if err != nil {
			return err
		}
	}
	for _, index := range indexes {
		err := m.build(ctx, index)
		if err != nil {
			return fmt.Errorf("build the index %s: %w", m.store.sql(index.name), err)
		}
	}
	_, err := tx.Exec(ctx, m.store.schema.fill(script+recordStep(m.part, step)))
	return err
}

// build makes an index on a second connection. Its waits hold up no reader or writer, so they have no limit.
func (m migrator) build(ctx context.Context, index concurrentIndex) error {
	conn, err := m.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	// A pooler announces a process id of its own making, so behind one this sets nothing.
	_, err = conn.Exec(ctx, `SELECT set_config('statement_timeout', '0', false), set_config('lock_timeout', '0', false) WHERE pg_backend_pid() = $1::int8`,
		pgx.QueryExecModeExec, int64(conn.Conn().PgConn().PID()))
	if err != nil {
		return err
	}
	// The server goes on with a build whose process has died. If that one fails in the end, the second round mends it.
	for round := 0; ; round++ {
		invalid, err := conn.Exec(ctx, m.store.sql(index.selectInvalid()))
		switch {
		case err != nil:
			return err
		case invalid.RowsAffected() > 0:
			_, err = conn.Exec(ctx, m.store.sql(`DROP INDEX CONCURRENTLY IF EXISTS `+index.name))
		case round > 0:
			return nil
		}
		if err == nil {
			_, err = conn.Exec(ctx, m.store.sql(index.create))
		}
		if err != nil {
			return err
		}
	}
}
