package sqlite

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/ambient"
)

const (
	// hasMarker relies on there being no other reply in a claim that is done.
	hasMarker = `state = 3 AND length(reply) > 0`
	// keptUntil takes the time and a lease. A shorter window would end before the route's next renewal.
	keptUntil = `? + max(window_span, ?)`
)

var (
	errNilRouteTx   = errors.New("the claim could not be sealed: the transaction is nil")
	errRouteTxEnded = errors.New("SQLite had already rolled the transaction back, after one of its statements failed")
)

// Seal makes a route under httpdedup.Middleware, or an RPC under the gRPC
// interceptors, take effect exactly once. Call it with the request's context
// just before you commit the transaction that holds the request's writes. The
// claim is then marked done in that commit, so no crash can let a repeat run.
// Send messages with bus.Through on the same transaction: no repeat will send them.
//
// tx must be on this store's file, as those of [Store.DB] are, and not within a
// savepoint that may be rolled back. It is rolled back if it is still open one
// lease after Seal. If it rolls back, the request goes on as if Seal had not
// been called, and may seal another. For a request without a claim, as under
// dedup.Optional, Seal does nothing.
//
// Seal fails with dedup.ErrClaimLost if another call has taken the key over. It
// also fails if the claims are in another store, in a bus handler, which has
// [Tx] instead, and once a sealed transaction has committed. Whenever it fails,
// it has rolled tx back.
func (s *Store) Seal(ctx context.Context, tx *sql.Tx) error {
	if tx == nil {
		return errNilRouteTx
	}
	return ambient.SealRoute(ctx, s, routeTx{tx})
}

type routeTx struct{ tx *sql.Tx }

func (t routeTx) Seal(ctx context.Context, seal ambient.RouteSeal) (bool, error) {
	ctx = context.WithoutCancel(ctx) // SQLite answers an interrupted write by rolling back behind database/sql's back

	// BEGIN succeeds only if that has happened already. The seal would then commit alone, without the route's writes.
	_, err := t.tx.ExecContext(ctx, `BEGIN`)
	if err == nil {
		return false, errRouteTxEnded
	}
	at := now()
	result, err := t.tx.ExecContext(ctx, `
		UPDATE gulo_claims SET state = 3, reply = ?, settled_at = ?, expires_at = `+keptUntil+`
		WHERE id = ? AND token = ? AND (state = 1 OR (? AND `+hasMarker+`))`,
		marker(at, seal.Lease), at, at, seal.Lease.Microseconds(), seal.ID, seal.Token, seal.Again)
	if err != nil {
		return false, err
	}
	changed, err := result.RowsAffected()
	return changed > 0, err
}

// Abort finishes the sql.Tx, which then refuses to commit even if the rollback has failed.
func (t routeTx) Abort(context.Context) { _ = t.tx.Rollback() }

// marker returns a marker whose deadline is lease after a time. As bytes, markers are ordered by deadline.
func marker(at int64, lease time.Duration) []byte {
	return binary.BigEndian.AppendUint64([]byte(ambient.SealMarker), uint64(at+lease.Microseconds()))
}

// WriteSealedClaims is how the claim engine renews, finishes and reads claims
// that [Store.Seal] has sealed. It reports, by position, whether each change met
// one.
func (s internals) WriteSealedClaims(ctx context.Context, changes []dedup.Change) ([]bool, error) {
	// Reading first spares the wait for the lock, which the route's own open transaction may hold.
	met := make([]bool, len(changes))
	for i, change := range changes {
		stored, err := s.reader.readClaim(ctx, change.ID)
		switch {
		case err != nil:
			return nil, err
		case stored.State != dedup.StateDone || len(stored.Reply) == 0:
		case change.Action == dedup.ActionClaim:
			met[i] = bytes.Compare(stored.Reply, marker(now(), 0)) <= 0
		default:
			met[i] = stored.hasToken(change.Token)
		}
	}
	if !slices.Contains(met, true) || changes[0].Action == dedup.ActionClaim {
		return met, nil
	}

	err := s.writer.write(ctx, func(w session) (err error) {
		for i, change := range changes {
			if met[i] && err == nil {
				met[i], err = w.changeMarker(ctx, change)
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return met, nil
}

func (s session) changeMarker(ctx context.Context, change dedup.Change) (bool, error) {
	at := now()
	if change.Action == dedup.ActionRenew {
		change.State, change.Reply = dedup.StateDone, marker(at, change.Lease)
	}
	return changedAny(s.exec(ctx, `
		UPDATE gulo_claims SET state = ?, reply = ?, settled_at = ?, expires_at = `+keptUntil+`
		WHERE id = ? AND token = ? AND `+hasMarker,
		int(change.State), change.Reply, at, at, change.Lease.Microseconds(), change.ID[:], change.Token))
}
