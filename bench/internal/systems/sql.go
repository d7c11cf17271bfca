// Package systems starts Gulo and its peers, each around the same handler.
package systems

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
)

// The hand-written peers get the cheapest tables that do their jobs: none has an index for a sweeper.
const (
	createKeys = `CREATE TABLE keys (key text PRIMARY KEY, expires_at timestamptz NOT NULL)`
	insertKey  = `INSERT INTO keys VALUES ($1, now() + interval '1 hour') ON CONFLICT DO NOTHING`

	createReplies = `CREATE TABLE replies (key text PRIMARY KEY, expires_at timestamptz NOT NULL, reply text)`
	selectReply   = `SELECT reply FROM replies WHERE key = $1 AND expires_at > now()`
	countReplies  = `SELECT count(reply) FROM replies`

	// The row that every system writes in the scenarios that write one.
	createOrders = `CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, note text NOT NULL)`
	insertOrder  = `INSERT INTO orders (note) VALUES ($1)`
	countOrders  = `SELECT count(*) FROM orders`
)

// openPool makes the round's tables, and a pool of its budget less what the system opens by itself.
func openPool(ctx context.Context, r *rig.Round, reserved int, tables ...string) (*pgxpool.Pool, error) {
	db, err := r.Database(ctx)
	if err != nil {
		return nil, err
	}
	for _, table := range tables {
		if err := db.Exec(ctx, table); err != nil {
			return nil, err
		}
	}
	return db.Pool(ctx, &r.Cleanups, r.Connections-reserved, r.RoundTrip)
}

// ordering is a service whose every call inserts an order.
func ordering(r *rig.Round, call measure.Call) measure.Service {
	return measure.Service{Call: call, Stored: r.DB.Counter(countOrders), Rows: orders(r)}
}

func orders(r *rig.Round) measure.Rows {
	return func(ctx context.Context) ([]string, error) { return r.DB.Strings(ctx, `SELECT note FROM orders`) }
}

// OneInsert stores a key and its expiry. It has no lease and no reply, so a
// crash in the handler loses the call, and a repeat is only refused.
func OneInsert(ctx context.Context, r *rig.Round) (measure.Service, error) {
	pool, err := openPool(ctx, r, 0, createKeys)
	if err != nil {
		return measure.Service{}, err
	}
	call := func(ctx context.Context, key, text string) (string, error) {
		inserted, err := pool.Exec(ctx, insertKey, key)
		if err != nil {
			return "", err
		}
		if inserted.RowsAffected() == 0 {
			return "", measure.ErrRefused
		}
		return r.Handle(text), nil
	}
	return measure.Service{Call: call, Stored: r.DB.Counter(`SELECT count(*) FROM keys`)}, nil
}

// InsertUpdate claims a key with one statement, and stores the reply with another.
func InsertUpdate(ctx context.Context, r *rig.Round) (measure.Service, error) {
	pool, err := openPool(ctx, r, 0, createReplies)
	if err != nil {
		return measure.Service{}, err
	}
	call := func(ctx context.Context, key, text string) (reply string, err error) {
		inserted, err := pool.Exec(ctx, `INSERT INTO replies VALUES ($1, now() + interval '30 seconds') ON CONFLICT DO NOTHING`, key)
		if err != nil {
			return "", err
		}
		if inserted.RowsAffected() == 0 {
			err = pool.QueryRow(ctx, selectReply, key).Scan(&reply)
			return reply, err
		}
		reply = r.Handle(text)
		_, err = pool.Exec(ctx, `UPDATE replies SET reply = $2, expires_at = now() + interval '1 hour' WHERE key = $1`, key, reply)
		return reply, err
	}
	return measure.Service{Call: call, Stored: r.DB.Counter(countReplies)}, nil
}

// Select answers a repeat with one read by primary key.
func Select(ctx context.Context, r *rig.Round) (measure.Service, error) {
	pool, err := openPool(ctx, r, 0, createReplies)
	if err != nil {
		return measure.Service{}, err
	}
	call := func(ctx context.Context, key, text string) (reply string, err error) {
		if err = pool.QueryRow(ctx, selectReply, key).Scan(&reply); errors.Is(err, pgx.ErrNoRows) {
			reply = r.Handle(text)
			_, err = pool.Exec(ctx, `INSERT INTO replies VALUES ($1, now() + interval '1 hour', $2)`, key, reply)
		}
		return reply, err
	}
	return measure.Service{Call: call, Stored: r.DB.Counter(countReplies)}, nil
}

// ByHand writes a key and an order in one transaction. It stores no reply.
func ByHand(ctx context.Context, r *rig.Round) (measure.Service, error) {
	pool, err := openPool(ctx, r, 0, createKeys, createOrders)
	if err != nil {
		return measure.Service{}, err
	}
	call := func(ctx context.Context, key, text string) (reply string, err error) {
		err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			inserted, err := tx.Exec(ctx, insertKey, key)
			if err != nil {
				return err
			}
			if inserted.RowsAffected() == 0 {
				return measure.ErrRefused
			}
			reply = r.Handle(text)
			_, err = tx.Exec(ctx, insertOrder, text)
			return err
		})
		return reply, err
	}
	return ordering(r, call), nil
}

// OneStatement is the quickest way by hand: a single statement inserts the key
// and, if that is new, the order. It stores no reply, and a repeat runs the
// handler's code again, which here is left until the statement has succeeded.
func OneStatement(ctx context.Context, r *rig.Round) (measure.Service, error) {
	pool, err := openPool(ctx, r, 0, createKeys, createOrders)
	if err != nil {
		return measure.Service{}, err
	}
	return ordering(r, func(ctx context.Context, key, text string) (string, error) {
		inserted, err := pool.Exec(ctx, `WITH claimed AS (`+insertKey+` RETURNING 1) INSERT INTO orders (note) SELECT $2 FROM claimed`, key, text)
		if err != nil {
			return "", err
		}
		if inserted.RowsAffected() == 0 {
			return "", measure.ErrRefused
		}
		return r.Handle(text), nil
	}), nil
}

// Unguarded is ByHand with no key at all.
func Unguarded(ctx context.Context, r *rig.Round) (measure.Service, error) {
	pool, err := openPool(ctx, r, 0, createOrders)
	if err != nil {
		return measure.Service{}, err
	}
	service := ordering(r, func(ctx context.Context, _, text string) (string, error) {
		return r.Handle(text), pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, insertOrder, text)
			return err
		})
	})
	service.Unguarded = true
	return service, nil
}
