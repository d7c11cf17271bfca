package systems

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
)

const (
	createCounters = `CREATE TABLE counters AS SELECT id, 0 AS calls FROM generate_series(0, 1) AS id; ALTER TABLE counters ADD PRIMARY KEY (id)`
	raiseCounter   = `UPDATE counters SET calls = calls + 1 WHERE id = $1`

	// At the default of a second, transactions that deadlock this often would hardly finish a round.
	findDeadlocksSoon = `DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET deadlock_timeout = 10', current_database()); END $$`
	codeDeadlock      = "40P01"
)

// Contended is a transactional handler that inserts an order, and then updates
// so many rows that all calls share, in a random order. A caller retries after a deadlock.
func Contended(write Write, rows int) measure.OpenService {
	return func(ctx context.Context, r *rig.Round) (measure.Service, error) {
		b, err := onPostgres(ctx, r, bus.Options{}, createOrders, createCounters, findDeadlocksSoon)
		if err != nil {
			return measure.Service{}, err
		}
		var handled sync.Map // a retry runs the handler again, and the rows show whether that was right
		handler := handlers.Request(func(ctx context.Context, e echo) (echo, error) {
			if _, again := handled.LoadOrStore(e.Text, nil); !again {
				r.Handle(e.Text)
			}
			err := write(ctx, insertOrder, e.Text)
			for _, id := range rand.Perm(rows) {
				if err == nil {
					err = write(ctx, raiseCounter, id)
				}
			}
			return e, err
		}, handlers.Transactional(), handlers.Dedup(dedup.Idempotent()))

		invoke := invoker(b)
		call := func(ctx context.Context, key, text string) (string, error) {
			for {
				reply, err := invoke(ctx, key, text)
				if failure, ok := errors.AsType[*pgconn.PgError](err); !ok || failure.Code != codeDeadlock {
					return reply, err
				}
			}
		}
		service := ordering(r, call)
		service.Stored = r.DB.Counter(`SELECT max(calls) FROM counters`)
		return service, start(ctx, r, b, handler)
	}
}
