package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/durability"
)

// A pooled session outlives its server's demotion, and one that began in a
// read-only spell can outlive the spell. So a session that is found read-only is closed.

var errReadOnly = fmt.Errorf("%w: the database is read-only", durability.ErrUnavailable)

// reportsReadOnly costs no query. Servers before version 14 do not report it, and a pooler may not pass it on.
func reportsReadOnly(conn *pgconn.PgConn) bool {
	return conn.ParameterStatus("default_transaction_read_only") == "on" || conn.ParameterStatus("in_hot_standby") == "on"
}

// checkWritable ends any transaction on conn. If the session is read-only it
// closes conn, and returns errReadOnly.
func checkWritable(ctx context.Context, conn *pgconn.PgConn) error {
	// Closing within a transaction makes a pooler drop the server's session too.
	query := `BEGIN; SHOW transaction_read_only`
	if conn.TxStatus() != statusIdle {
		query = `ROLLBACK; ` + query
	}
	results, err := conn.Exec(ctx, query).ReadAll()
	if err != nil {
		return err
	}
	if saysOn(results) {
		_ = conn.Close(ctx) // it is closed even if the goodbye fails
		return errReadOnly
	}
	return conn.Exec(ctx, `ROLLBACK`).Close()
}

func saysOn(results []*pgconn.Result) bool {
	return slices.ContainsFunc(results, func(r *pgconn.Result) bool { return len(r.Rows) == 1 && string(r.Rows[0][0]) == "on" })
}

// acquireWritable takes a connection, and closes those that it finds read-only on the way.
func acquireWritable(ctx context.Context, pool *pgxpool.Pool) (*pgxpool.Conn, error) {
	for left := int32(-1); left != 0; left-- {
		conn, err := pool.Acquire(ctx)
		if err != nil || !reportsReadOnly(conn.Conn().PgConn()) {
			return conn, err
		}
		if left < 0 {
			left = pool.Stat().IdleConns() + 2 // this one, the idle ones, and a new one
		}
		err = checkWritable(ctx, conn.Conn().PgConn()) // the report may be out of date
		if err == nil {
			return conn, nil
		}
		conn.Release()
	}
	return nil, fmt.Errorf("%w (a pool with several hosts needs target_session_attrs=read-write)", errReadOnly)
}

// recoverFrom leaves one of the store's own connections fit for the next caller after a failure, or closed.
func (s *Store) recoverFrom(ctx context.Context, conn *pgx.Conn, failure error) {
	switch refusal := rejected(failure); {
	case refusal == nil: // pgx has closed it, if need be
	case remedyForCode(refusal.Code) == reconnect:
		_ = conn.Close(ctx)
		s.own.Reset() // the others are no better
	case refusal.Code == codeStalePlan || refusal.Code == codeUnknownStatement:
		_ = conn.Close(ctx) // the next one prepares its statements anew
	case conn.PgConn().TxStatus() != statusIdle:
		_, _ = conn.Exec(ctx, `ROLLBACK`) // if this fails, the pool drops the connection
	}
}

// Ping reports whether the server answers and takes writes, and so whether the
// instance is ready. If it answers but is read-only, the error wraps durability.ErrUnavailable.
func (s *Store) Ping(ctx context.Context) error {
	check := func(conn *pgxpool.Conn) error { return checkWritable(ctx, conn.Conn().PgConn()) }
	err := s.own.AcquireFunc(ctx, check)
	if errors.Is(err, errReadOnly) { // a new session may find the spell over, or another host
		s.own.Reset()
		err = s.own.AcquireFunc(ctx, check)
	}
	return err
}

// closeWhenReadOnly lets the application's own queries on the pool recover too.
// It spares a session in which only one transaction was read-only.
func closeWhenReadOnly(config *pgconn.Config) {
	keepsOpen := config.OnPgError
	config.OnPgError = func(conn *pgconn.PgConn, failure *pgconn.PgError) bool {
		return keepsOpen(conn, failure) && (failure.Code != codeReadOnly || !reportsReadOnly(conn))
	}
}

// preferWritableHost makes a connection string with several hosts follow a
// switchover, unless it has target_session_attrs of its own.
func preferWritableHost(config *pgconn.Config) {
	severalHosts := slices.ContainsFunc(config.Fallbacks, func(other *pgconn.FallbackConfig) bool {
		return other.Host != config.Host || other.Port != config.Port
	})
	if !severalHosts || config.ValidateConnect != nil {
		return
	}
	config.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		results, err := conn.Exec(ctx, `SHOW transaction_read_only`).ReadAll()
		if err != nil || !saysOn(results) {
			return err
		}
		// A read-only primary is the last resort, so that reads still work. Only this call makes the error that says so.
		return cmp.Or(pgconn.ValidateConnectTargetSessionAttrsPreferStandby(ctx, conn), errReadOnly)
	}
}
