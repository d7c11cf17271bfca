package postgres

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/durability"
)

// A COMMIT that is canceled while it waits for a synchronous standby succeeds,
// with only a warning. Others then see what a failover would lose. So the store
// listens for the warning, and before it vouches for a commit that it did not
// hear, it commits a write of its own: the standby cannot have that one alone.

var errUnreplicated = errors.New("the commit's wait for a synchronous standby was canceled, so a failover may undo it")

const (
	hasStandby = `current_setting('synchronous_standby_names') <> ''`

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

// confirmCommit follows a successful COMMIT on a connection of the handlers'
// pool. After an error, the commit's outcome is unknown.
func (s *Store) confirmCommit(ctx context.Context, conn *pgconn.PgConn) error {
	if conn.CustomData()[hearsWarningsKey] == true && takeWarning(conn) == nil {
		return nil
	}
	return s.awaitStandby(ctx, durability.Envelopes)
}

// standbyCheckInterval is how long the store trusts that the server has no synchronous standby.
const standbyCheckInterval = time.Second

// standbyCheck remembers when the server last had no synchronous standby.
type standbyCheck struct{ absentAt atomic.Pointer[time.Time] }

// awaitStandby returns once all that is visible now is as durable as the server
// was told to make it. It uses a table of the given part. No error of its
// own is a refusal, since none says anything about the earlier commits.
func (s *Store) awaitStandby(ctx context.Context, part durability.Part) error {
	if at := s.standby.absentAt.Load(); at != nil && time.Since(*at) < standbyCheckInterval {
		return nil
	}
	var present bool
	t := s.newRoundTrip(forEnvelopes)
	t.waitForStandby(part).Exec(func(tag pgconn.CommandTag) error {
		present = tag.RowsAffected() > 0
		return nil
	})
	err := t.commit(ctx)
	if err != nil {
		return errors.New("wait for the synchronous standby: " + err.Error())
	}
	if !present {
		s.standby.absentAt.Store(new(time.Now()))
	}
	return nil
}

// waitForStandby makes the commit wait for a synchronous standby, if there is
// one, as only a transaction that has written does. It adds a renewal that renews
// nothing, and returns the statement that deletes it again.
func (t *roundTrip) waitForStandby(part durability.Part) *pgx.QueuedQuery {
	token := rand.Int64()
	if part == durability.Claims {
		t.add(`INSERT INTO {schema}.claim_renewals SELECT '', $1, now() WHERE `+hasStandby, token)
		return t.add(`DELETE FROM {schema}.claim_renewals WHERE id = '' AND token = $1 AND `+hasStandby, token)
	}
	t.add(`INSERT INTO {schema}.envelope_renewals SELECT 0, $1, now() WHERE `+hasStandby, token)
	return t.add(`DELETE FROM {schema}.envelope_renewals WHERE sequence = 0 AND token = $1 AND `+hasStandby, token)
}
