package postgres

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/internal/sqltx"
)

var errBusy = errors.New("the transaction is busy: close its open rows or batch, or let its copy finish, before the next statement")

// connectionGuard lets one goroutine at a time use a transaction's connection,
// and none once the handler has returned. pgx's connections have no lock of their own.
type connectionGuard struct {
	// turn is full during each call into pgx.
	turn chan struct{}
	// closed is closed when the handler has returned.
	closed    chan struct{}
	isClosing atomic.Bool
	// streaming is set while rows, a batch or a copy keep the connection from other statements.
	streaming atomic.Bool
}

func (g *connectionGuard) init() {
	g.turn, g.closed = make(chan struct{}, 1), make(chan struct{})
}

// enterStatement waits for other goroutines' statements. It does not wait for
// open rows, since the caller may be the one who has to close them.
func (g *connectionGuard) enterStatement(ctx context.Context) error {
	if g.streaming.Load() && !g.isClosing.Load() {
		return errBusy
	}
	err := g.enter(ctx)
	if err == nil && g.streaming.Load() {
		g.leave()
		return errBusy
	}
	return err
}

// enter takes the turn. Unless it fails, leave must follow.
func (g *connectionGuard) enter(ctx context.Context) error {
	if g.isClosing.Load() {
		return pgx.ErrTxClosed
	}
	if !g.tryEnter() {
		select {
		case g.turn <- struct{}{}:
		case <-g.closed:
			return pgx.ErrTxClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if g.isClosing.Load() {
		g.leave()
		return pgx.ErrTxClosed
	}
	return nil
}

func (g *connectionGuard) tryEnter() bool {
	select {
	case g.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

func (g *connectionGuard) leave() { <-g.turn }

// close admits nobody from now on, and takes the turn for good. It fails with
// pgx.ErrTxClosed the second time, and with sqltx.ErrStillInUse if a goroutine
// has the turn: then awaitLast must come before any use of the connection.
func (g *connectionGuard) close() error {
	if g.isClosing.Swap(true) {
		return pgx.ErrTxClosed
	}
	defer close(g.closed)
	if !g.tryEnter() {
		return sqltx.ErrStillInUse
	}
	return nil
}

func (g *connectionGuard) awaitLast() { g.turn <- struct{}{} }
