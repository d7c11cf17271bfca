package systems

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/telemetry"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

// Write is a way for a transactional handler to run a statement. postgres.Defer is one.
type Write func(ctx context.Context, statement string, args ...any) error

// WithTx writes through the handler's transaction with pgx.
func WithTx(ctx context.Context, statement string, args ...any) error {
	tx, err := postgres.Tx(ctx)
	if err == nil {
		_, err = tx.Exec(ctx, statement, args...)
	}
	return err
}

// WithSQLTx is WithTx with database/sql.
func WithSQLTx(ctx context.Context, statement string, args ...any) error {
	tx, err := postgres.SQLTx(ctx)
	if err == nil {
		_, err = tx.ExecContext(ctx, statement, args...)
	}
	return err
}

func orderHandler(r *rig.Round, write Write, options ...handlers.Option) handlers.Handler {
	return handlers.Request(func(ctx context.Context, e echo) (echo, error) {
		err := write(ctx, insertOrder, e.Text)
		return echo{r.Handle(e.Text)}, err
	}, append(options, handlers.Transactional())...)
}

// GuloSealed is a transactional Idempotent handler that inserts an order.
func GuloSealed(write Write) measure.OpenService {
	return func(ctx context.Context, r *rig.Round) (measure.Service, error) {
		b, err := onPostgres(ctx, r, bus.Options{}, createOrders)
		if err != nil {
			return measure.Service{}, err
		}
		return ordering(r, invoker(b)), start(ctx, r, b, orderHandler(r, write, handlers.Dedup(dedup.Idempotent())))
	}
}

// GuloSealedQueue is the default durable queue, with a transactional handler that inserts an order.
func GuloSealedQueue(write Write) measure.OpenQueue {
	return orderingQueue(func(r *rig.Round) handlers.Handler { return orderHandler(r, write) })
}

// GuloBatches is GuloSealedQueue with a handler that inserts up to 500 orders in one statement.
var GuloBatches = orderingQueue(func(r *rig.Round) handlers.Handler {
	return handlers.Batch(func(ctx context.Context, batch []echo) error {
		notes := make([]string, len(batch))
		for i, e := range batch {
			r.Handle(e.Text)
			notes[i] = e.Text
		}
		return WithTx(ctx, `INSERT INTO orders (note) SELECT unnest($1::text[])`, notes)
	}, 500, 10*time.Millisecond, handlers.Transactional())
})

func orderingQueue(handler func(*rig.Round) handlers.Handler) measure.OpenQueue {
	return func(ctx context.Context, r *rig.Round) (measure.Queue, error) {
		b, err := onPostgres(ctx, r, bus.Options{}, createOrders)
		if err != nil {
			return measure.Queue{}, err
		}
		send := func(ctx context.Context, text string) error { return b.Send(ctx, echo{text}) }
		return measure.Queue{Send: send, Unsettled: r.DB.Counter(countEnvelopes), Rows: orders(r)}, start(ctx, r, b, handler(r))
	}
}

// SealingRoute is the route of BehindHTTP(ByHand) under the middleware, with Seal in place of its insert of the key.
func SealingRoute(ctx context.Context, r *rig.Round) (measure.Service, error) {
	store, err := openStore(ctx, r, createOrders)
	if err != nil {
		return measure.Service{}, err
	}
	claims := durability.NewDeduplicator(store, durability.Options{EnableMessageDeduplication: true}, telemetry.Options{})
	guard, err := httpdedup.Middleware(claims.Engine(), echoPattern, dedup.Idempotent(dedup.SealedByRoute()), httpdedup.Options{Anonymous: true})
	if err != nil {
		return measure.Service{}, err
	}
	err = claims.Start(ctx)
	if err != nil {
		return measure.Service{}, err
	}
	r.Defer(claims.Stop)

	order := func(ctx context.Context, _, text string) (reply string, err error) {
		err = pgx.BeginFunc(ctx, store.Pool(), func(tx pgx.Tx) error {
			reply = r.Handle(text)
			_, err := tx.Exec(ctx, insertOrder, text)
			if err != nil {
				return err
			}
			return store.Seal(ctx, tx)
		})
		return reply, err
	}
	return ordering(r, serveRoute(r, guard(echoRoute(order)))), nil
}
