package ambient

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gulobus/gulo/internal/ability"
)

// SealMarker begins the reply column of a claim that a route has sealed and not
// yet answered. A deadline follows it: Unix microseconds on the store's clock,
// in 8 bytes, big-endian. The claim's state is "done", in which builds that
// know nothing of the marker ignore that column. This is stored data.
const SealMarker = "gulo:sealed:"

// RouteSeal is what a store needs to seal a route's claim.
type RouteSeal struct {
	ID    []byte
	Token int64
	// Lease is the time until the marker's deadline.
	Lease time.Duration
	// Again says that this transaction has sealed the claim before, so that finding the marker is a success.
	Again bool
}

// RouteTx is a transaction that a route or an RPC owns. Two values are equal if they are the same transaction.
type RouteTx interface {
	// Seal marks the token's running claim done, and reports false if there is none.
	Seal(ctx context.Context, seal RouteSeal) (sealed bool, err error)
	// Abort rolls the whole transaction back, so that nothing of it can commit.
	Abort(ctx context.Context)
}

// RouteClaim is a claim that its own work can seal.
type RouteClaim interface {
	SealIn(ctx context.Context, store ability.Store, tx RouteTx) error
}

const abortTimeout = 5 * time.Second

var errInHandler = errors.New("it was called by a bus handler: register the handler with handlers.Transactional() " +
	"and write through the store's Tx or SQLTx, whose commit seals the claim")

// SealRoute seals the context's innermost claim within tx, and does nothing if
// there is none. If it fails it has aborted tx.
func SealRoute(ctx context.Context, store ability.Store, tx RouteTx) error {
	var err error
	if ctx.Value(HandlingKey{}) != nil {
		err = errInHandler
	} else if claim, guarded := ctx.Value(ClaimKey{}).(RouteClaim); guarded {
		err = claim.SealIn(ctx, store, tx)
	}
	if err == nil {
		return nil
	}
	AbortRoute(ctx, tx)
	return fmt.Errorf("the claim could not be sealed, so the transaction was rolled back: %w", err)
}

// AbortRoute aborts tx, even if ctx has ended.
func AbortRoute(ctx context.Context, tx RouteTx) {
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
	defer cancel()
	tx.Abort(limited)
}
