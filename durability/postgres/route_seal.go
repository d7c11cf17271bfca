package postgres

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"reflect"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/ambient"
)

// abortRoute drops every savepoint, and leaves a transaction that can only roll back.
const abortRoute = `ROLLBACK; BEGIN; DO $$ BEGIN RAISE 'the claim could not be sealed'; END $$`

var (
	errNilRouteTx    = errors.New("the claim could not be sealed: the transaction is nil")
	errNestedRouteTx = errors.New("it was given a nested transaction, whose rollback would undo the seal alone: give it the outermost one")
)

// Seal makes a route under httpdedup.Middleware, or an RPC under the gRPC
// interceptors, take effect exactly once. Call it with the request's context
// just before you commit the transaction that holds the request's writes. The
// claim is then marked done in that commit, so no crash can let a repeat run.
// Send messages with bus.Through on the same transaction: no repeat will send them.
//
// tx must be the outermost transaction, on this store's database. After Seal
// the server ends it if it sends nothing for one lease. If it rolls back, the
// request goes on as if Seal had not been called, and may seal another. For a
// request without a claim, as under dedup.Optional, Seal does nothing.
//
// Seal fails with dedup.ErrClaimLost if another call has taken the key over. It
// also fails if the claims are in another store, in a bus handler, which has
// [Tx] instead, and once a sealed transaction has committed. Whenever it fails,
// it has rolled tx back.
func (s *Store) Seal(ctx context.Context, tx pgx.Tx) error {
	if tx == nil {
		return errNilRouteTx
	}
	return ambient.SealRoute(ctx, s, pgxRouteTx{s, tx})
}

// SQLSeal is [Store.Seal] for database/sql, and so for sqlc, sqlx and GORM. Do
// not call it within a savepoint, such as GORM's nested Transaction: rolling
// that back would undo the seal, and leave the rest free to commit without it.
func (s *Store) SQLSeal(ctx context.Context, tx *sql.Tx) error {
	if tx == nil {
		return errNilRouteTx
	}
	return ambient.SealRoute(ctx, s, sqlRouteTx{s, tx})
}

func (s *Store) sealStatement(seal ambient.RouteSeal) (statement string, args []any) {
	return s.sealTexts.choose(s.schema, seal), []any{hex.EncodeToString(slotOf((*dedup.ID)(seal.ID))), seal.Token}
}

// sealOutcome tells a claim that has changed hands from a failure.
func sealOutcome(changedRows int64, err error) (sealed bool, _ error) {
	// Other drivers' errors have this method too.
	refusal, fromServer := errors.AsType[interface {
		error
		SQLState() string
	}](err)
	if fromServer && (refusal.SQLState() == codeFenced || changedHands(refusal.SQLState(), hintOf(refusal))) {
		return false, nil
	}
	return err == nil && changedRows == 1, err
}

// hintOf returns the server's hint from an error of pgx or lib/pq. Another driver's may have had one.
func hintOf(refusal error) string {
	switch refusal := refusal.(type) { //nolint:errorlint // it is unwrapped already
	case *pgconn.PgError:
		return refusal.Hint
	case interface{ Get(field byte) string }:
		return refusal.Get('H')
	default:
		return "unknown"
	}
}

type pgxRouteTx struct {
	store *Store
	tx    pgx.Tx
}

func (t pgxRouteTx) Seal(ctx context.Context, seal ambient.RouteSeal) (bool, error) {
	// pgx has no other way to tell that a Tx is a savepoint.
	if reflect.TypeOf(t.tx).String() == "*pgx.dbSimulatedNestedTx" {
		return false, errNestedRouteTx
	}
	statement, args := t.store.sealStatement(seal)
	tag, err := t.tx.Exec(ctx, statement, args...)
	return sealOutcome(tag.RowsAffected(), err)
}

// Abort does not count on Rollback alone, since tx may be a savepoint or wrap one.
func (t pgxRouteTx) Abort(ctx context.Context) {
	_, err := t.tx.Exec(ctx, abortRoute)
	if errors.Is(err, pgx.ErrTxClosed) {
		return // its connection may be another's by now
	}
	if _, reachedServer := errors.AsType[*pgconn.PgError](err); !reachedServer {
		// Open rows are in the way, or the connection is lost. The server rolls back when it closes.
		if conn := t.tx.Conn(); conn != nil {
			_ = conn.Close(ctx)
		}
	}
	_ = t.tx.Rollback(ctx) // nothing can commit, whatever it says
}

type sqlRouteTx struct {
	store *Store
	tx    *sql.Tx
}

func (t sqlRouteTx) Seal(ctx context.Context, seal ambient.RouteSeal) (bool, error) {
	statement, args := t.store.sealStatement(seal)
	var rows int64
	result, err := t.tx.ExecContext(ctx, statement, args...)
	if err == nil {
		rows, err = result.RowsAffected()
	}
	return sealOutcome(rows, err)
}

// Abort finishes the sql.Tx, which then refuses to commit even if the rollback has failed.
func (t sqlRouteTx) Abort(context.Context) { _ = t.tx.Rollback() }
