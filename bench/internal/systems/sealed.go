package systems

import (
	"context"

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

// GuloSealed is a transactional Idempotent handler that inserts an order with pgx.
func GuloSealed(ctx context.Context, r *rig.Round) (measure.Service, error) {
	return transactional(ctx, r, func(ctx context.Context, text string) error {
		tx, err := postgres.Tx(ctx)
		if err == nil {
			_, err = tx.Exec(ctx, insertOrder, text)
		}
		return err
	})
}

// GuloSealedSQL is GuloSealed with database/sql.
func GuloSealedSQL(ctx context.Context, r *rig.Round) (measure.Service, error) {
	return transactional(ctx, r, func(ctx context.Context, text string) error {
		tx, err := postgres.SQLTx(ctx)
		if err == nil {
			_, err = tx.ExecContext(ctx, insertOrder, text)
		}
		return err
	})
}

func transactional(ctx context.Context, r *rig.Round, insert func(ctx context.Context, text string) error) (measure.Service, error) {
	b, err := onPostgres(ctx, r, bus.Options{}, createOrders)
	if err != nil {
		return measure.Service{}, err
	}
	handler := handlers.Request(func(ctx context.Context, e echo) (echo, error) {
		err := insert(ctx, e.Text)
		return echo{r.Handle(e.Text)}, err
	}, handlers.Transactional(), handlers.Dedup(dedup.Idempotent()))
	return measure.Service{Call: invoker(b), Stored: r.DB.Counter(countOrders)}, start(ctx, r, b, handler)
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
	return measure.Service{Call: serveRoute(r, guard(echoRoute(order))), Stored: r.DB.Counter(countOrders)}, nil
}
