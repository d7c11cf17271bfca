package postgres

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/durability"
)

// A COMMIT that is canceled while it waits for a synchronous standby succeeds,
// with only a warning. Others then see what a failover would lose. So the store
// listens for the warning, and before it vouches for a commit that it did not
// hear, it commits a write of its own: the standby cannot have that one alone.
// That write must reach the same server, since after a failover a pool has
// connections to both, and the new primary knows nothing of what it lacks.

var (
	errUnreplicated = errors.New("the commit's wait for a synchronous standby was canceled, so a failover may undo it")
	errOtherServer  = errors.New("the server that took the commit has been replaced")
)

const (
	hasStandby = `current_setting('synchronous_standby_names') <> ''`

	// A server is known by the moment of its start.
	selectServer            = `SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::int8::text`
	selectServerWithStandby = `SELECT coalesce((` + selectServer + ` WHERE ` + hasStandby + `), '')`

	// Keys of a connection's custom data.
	hearsWarningsKey = "gulo.hears-warnings"
	unreplicatedKey  = "gulo.unreplicated"
)

// noteCanceledWaits makes connections remember the warning, for takeWarning.
func noteCanceledWaits(config *pgconn.Config) {
	usersHook := config.OnNotice
	config.OnNotice = func(conn *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.Routine == "SyncRepWaitForLSN" && notice.SeverityUnlocalized == "WARNING" { // the text depends on the language
			conn.CustomData()[unreplicatedKey] = true
		}
		if usersHook != nil {
			usersHook(conn, notice)
		}
	}
}

// listenToHandlersCommits is for a handlers' pool that the store makes itself.
func listenToHandlersCommits(config *pgxpool.Config) {
	noteCanceledWaits(&config.ConnConfig.Config)
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		var hears bool
		err := conn.QueryRow(ctx, `SELECT current_setting('client_min_messages') <> 'error'`, pgx.QueryExecModeExec).Scan(&hears)
		conn.PgConn().CustomData()[hearsWarningsKey] = hears
		return err
	}
}

// takeWarning returns errUnreplicated if conn was warned since the last call.
func takeWarning(conn *pgconn.PgConn) error {
	if conn.CustomData()[unreplicatedKey] == nil {
		return nil
	}
	delete(conn.CustomData(), unreplicatedKey)
	return errUnreplicated
}

// hearsWarnings reports whether takeWarning can be trusted on a connection of the handlers' pool.
func hearsWarnings(conn *pgconn.PgConn) bool { return conn.CustomData()[hearsWarningsKey] == true }

// confirmCommit follows a successful COMMIT on a connection of the handlers' pool. Unless that
// hears warnings, server is what its transaction got from selectServerWithStandby.
// After an error, which is never a refusal, the commit's outcome is unknown.
func (s *Store) confirmCommit(ctx context.Context, conn *pgconn.PgConn, server string) error {
	if hearsWarnings(conn) {
		return takeWarning(conn)
	}
	if server == "" {
		return nil
	}
	var confirmedBy string
	t := s.newRoundTrip(forEnvelopes)
	t.add(selectServer).QueryRow(func(row pgx.Row) error { return row.Scan(&confirmedBy) })
	t.waitForStandby(durability.Envelopes)
	err := t.commit(ctx)
	if err == nil && confirmedBy != server {
		err = errOtherServer
	}
	if err != nil {
		return errors.New("wait for the synchronous standby: " + err.Error())
	}
	return nil
}

// A commit waits for a synchronous standby only if its transaction has written.
// So each of these pairs adds a renewal that renews nothing, and deletes it again.
var standbyWrites = map[durability.Part][2]string{
	durability.Claims: {
		`INSERT INTO {schema}.claim_renewals SELECT '', $1::int8, now() WHERE ` + hasStandby,
		`DELETE FROM {schema}.claim_renewals WHERE id = '' AND token = $1::int8 AND ` + hasStandby,
	},
	durability.Envelopes: {
		`INSERT INTO {schema}.envelope_renewals SELECT 0, $1::int8, now() WHERE ` + hasStandby,
		`DELETE FROM {schema}.envelope_renewals WHERE sequence = 0 AND token = $1::int8 AND ` + hasStandby,
	},
}

// waitForStandby makes the commit wait until a synchronous standby, if there is
// one, has all that the transaction has seen. It uses a table of the given part.
func (t *roundTrip) waitForStandby(part durability.Part) {
	token := rand.Int64()
	for _, statement := range standbyWrites[part] {
		t.add(statement, token)
	}
}

func (b *bulk) waitForStandby(part durability.Part) {
	token := one(rand.Int64())
	for _, statement := range standbyWrites[part] {
		b.add(bulkSQL{one: statement}, 1, nil, nil)
		addInts(b, token, itself)
	}
}
