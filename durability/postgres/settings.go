package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	envelopeLockWait = "'2s'"
	longerLockWait   = `SELECT set_config('lock_timeout', ` + envelopeLockWait + `, true)`
)

// A setting's value is SQL, and NULL is the server's default.
type setting struct{ name, forClaims, forEnvelopes, forOperators string }

// Statements are held to the plans that suit a full table. One that is first
// planned on an empty table would otherwise go on scanning all of it.
var settings = []setting{
	{"enable_seqscan", "'off'", "'off'", "NULL"},
	{"enable_bitmapscan", "'off'", "'off'", "NULL"},
	{"enable_hashjoin", "'off'", "NULL", "NULL"},
	{"enable_mergejoin", "'off'", "NULL", "NULL"},
	{"client_min_messages", "'warning'", "'warning'", "'warning'"}, // for takeWarning
	{"jit", "'off'", "'off'", "'off'"},
	{"plan_cache_mode", "'force_generic_plan'", "'force_generic_plan'", "'force_custom_plan'"},
	{"lock_timeout", "'100ms'", envelopeLockWait, "NULL"},
}

var (
	forClaims    = selectSettings(true, func(s setting) string { return s.forClaims })
	forEnvelopes = selectSettings(true, func(s setting) string { return s.forEnvelopes })
	forOperators = selectSettings(true, func(s setting) string { return s.forOperators })

	// A pooler announces a process id of its own making, so behind one this sets nothing.
	forSession = selectSettings(false, func(s setting) string { return s.forClaims }) +
		`, set_config('default_transaction_isolation', 'read committed', false) WHERE pg_backend_pid() = $1::int8`
)

func selectSettings(local bool, value func(setting) string) string {
	calls := make([]string, len(settings))
	for i, s := range settings {
		calls[i] = fmt.Sprintf(`set_config('%s', %s, %t)`, s.name, value(s), local)
	}
	return `SELECT ` + strings.Join(calls, ", ")
}

const sessionSettingsKey = "gulo.session-settings"

// prepareSessions learns the database's encoding from each new connection. It also
// spares claims three statements in each round trip, wherever a connection has a
// server session to itself that no hook of the pool can reset.
func (s *Store) prepareSessions(config *pgxpool.Config) {
	mayBeReset := config.PrepareConn != nil || config.BeforeAcquire != nil || config.AfterRelease != nil //nolint:staticcheck // users may still set BeforeAcquire
	usersHook := config.AfterConnect
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		if usersHook != nil {
			err := usersHook(ctx, conn)
			if err != nil {
				return err
			}
		}
		s.storable.learn(conn.PgConn())
		if mayBeReset {
			return nil
		}
		tag, err := conn.Exec(ctx, forSession, pgx.QueryExecModeExec, int64(conn.PgConn().PID()))
		conn.PgConn().CustomData()[sessionSettingsKey] = tag.RowsAffected() == 1
		return err
	}
}

func hasSessionSettings(conn *pgx.Conn) bool {
	return conn.PgConn().CustomData()[sessionSettingsKey] == true
}
