package measure

import (
	"context"
	"errors"
	"runtime"
	"runtime/metrics"

	"github.com/gulobus/gulo/bench/internal/report"
	"github.com/gulobus/gulo/bench/internal/rig"
)

// fillSagas stores running instances of the benchmark's saga, each with a timer that is a day away. Their keys are spread as real ones are.
const fillSagas = `
	WITH waiting AS (
		INSERT INTO gulo.sagas (key, status, saga, queue, tenant, id, state, record, history)
		SELECT md5(n::text)::uuid, 'running', 'steps', 'default', '', int8send(n), repeat('s', 140)::bytea, repeat('r', 70)::bytea, repeat('h', 140)::bytea
		FROM generate_series(1, $1::int8) AS n RETURNING key
	)
	INSERT INTO gulo.envelopes (queue, group_key, name, handler, message_id, ticket, envelope, blocked, visible_at)
	SELECT 'default', '', 'bench.due', 'bench.due/steps#timer', key::text, 'gulo.saga:' || replace(key::text, '-', '') || ':timer', repeat('e', 200)::bytea,
		false, now() + interval '1 day'
	FROM waiting`

// BesideWaiting is Deliveries for a saga of Gulo's, in a database with so many waiting
// instances that all of a cell's rounds share. It also reports the heap that is live after the round.
func BesideWaiting(open OpenQueue, instances int) Func {
	var db *rig.Database
	return func(ctx context.Context, r *rig.Round) (sample report.Sample, err error) {
		if db == nil {
			r.Cell.DeferStop(func() { db = nil })
			db, err = withWaiting(ctx, r, open, instances)
			if err != nil {
				return sample, err
			}
		}
		r.DB = db
		sample, err = Deliveries(open)(ctx, r)
		if err != nil {
			return sample, err
		}
		runtime.GC()
		runtime.GC() // the first only moves pooled buffers aside
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		sample.Figures[report.LiveHeap] = float64(live[0].Value.Uint64()) / (1 << 20)
		return sample, errors.Join(db.Exec(ctx, `DELETE FROM gulo.sagas WHERE status = 'finished'`), db.Exec(ctx, `VACUUM (TRUNCATE false) gulo.sagas, gulo.envelopes`))
	}
}

func withWaiting(ctx context.Context, r *rig.Round, open OpenQueue, instances int) (*rig.Database, error) {
	db, err := r.Cluster.NewDatabase(ctx, r.Cell)
	if err != nil {
		return nil, err
	}
	migrating := &rig.Round{Connections: r.Connections, DB: db}
	_, err = open(ctx, migrating)
	err = errors.Join(err, migrating.Close())
	if err != nil {
		return nil, err
	}
	return db, errors.Join(db.Exec(ctx, fillSagas, instances), db.Exec(ctx, `VACUUM ANALYZE`), db.Exec(ctx, `CHECKPOINT`))
}
