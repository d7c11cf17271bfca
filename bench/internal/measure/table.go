package measure

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gulobus/gulo/bench/internal/report"
	"github.com/gulobus/gulo/bench/internal/rig"
)

const (
	claimsSize  = `SELECT pg_total_relation_size('gulo.claims')`
	claimsCount = `SELECT count(*) FROM gulo.claims`

	// fillClaims copies a real claim under random identities. They are spread as real ones are, and stay for a day.
	fillClaims = `
		INSERT INTO gulo.claims
		SELECT token, claimed_at, expires_at + interval '1 day', sweep_at + interval '1 day' + n * interval '1 microsecond', window_span, state,
			at_most_once, gulo.slot_of(random_id), random_id, tenant, caller, operation, client_key, fingerprint, reply
		FROM (SELECT * FROM gulo.claims LIMIT 1) AS model, generate_series(1, $1::int8) AS n,
			LATERAL (SELECT substr(sha512(int8send(n)), 1, length(id)) AS random_id OFFSET 0) AS hashed`
)

// OnEmptyTable is NewKeys for Gulo, and also reports the space that a key takes, indexes included.
func OnEmptyTable(open OpenService) Func {
	return func(ctx context.Context, r *rig.Round) (report.Sample, error) {
		sample, err := NewKeys(open)(ctx, r)
		if err != nil {
			return sample, err
		}
		size, err := r.DB.Int(ctx, claimsSize)
		sample.Figures[report.KeyBytes] = float64(size) / float64(r.Effects.Count())
		return sample, err
	}
}

// OnFullTable is NewKeys for Gulo, on a table of at least so many live keys that all of a cell's rounds share.
func OnFullTable(open OpenService, keys int) Func {
	var db *rig.Database
	return func(ctx context.Context, r *rig.Round) (sample report.Sample, err error) {
		if db == nil {
			r.Cell.DeferStop(func() { db = nil })
			if db, err = fill(ctx, r, open, keys); err != nil {
				return sample, err
			}
		}
		r.DB = db
		if sample, err = NewKeys(open)(ctx, r); err == nil {
			sample.Figures[report.LiveKeys] = float64(keys)
		}
		return sample, err
	}
}

func fill(ctx context.Context, r *rig.Round, open OpenService, keys int) (*rig.Database, error) {
	db, err := r.Cluster.NewDatabase(ctx, r.Cell)
	if err != nil {
		return nil, err
	}
	var c Caller
	first := &rig.Round{Connections: r.Connections, DB: db}
	if c.Service, err = open(ctx, first); err == nil {
		err = c.NewKey(ctx)
	}
	if err = errors.Join(err, first.Close()); err != nil {
		return nil, err
	}
	return db, errors.Join(db.Exec(ctx, fillClaims, keys), db.Exec(ctx, `VACUUM ANALYZE gulo.claims`), db.Exec(ctx, `CHECKPOINT`))
}

// Sustained runs Gulo at full load for a share of the round's duration, and follows the size of its table.
func Sustained(open OpenService, window time.Duration, share float64) Func {
	return func(ctx context.Context, r *rig.Round) (sample report.Sample, err error) {
		var c Caller
		if c.Service, err = open(ctx, r); err != nil {
			return sample, err
		}
		load := rig.Load{Callers: r.Load.Callers, Duration: time.Duration(float64(r.Load.Duration) * share)}
		var sizes []report.Size
		start := time.Now()
		stop := rig.Every(load.Duration/30, func() error {
			size, err := r.DB.Int(ctx, claimsSize)
			sizes = append(sizes, report.Size{Second: time.Since(start).Seconds(), MiB: float64(size) / (1 << 20)})
			return err
		})
		sample, err = r.Time(ctx, func() (*rig.Histogram, error) { return load.Drive(ctx, c.NewKey) })
		if err = errors.Join(err, stop()); err != nil {
			return sample, err
		}
		left, err := r.DB.Int(ctx, claimsCount)
		largest := func(sizes []report.Size) float64 {
			return slices.MaxFunc(sizes, func(x, y report.Size) int { return cmp.Compare(x.MiB, y.MiB) }).MiB
		}
		sample.Sizes, sample.Figures[report.TableSize] = sizes, largest(sizes)
		sample.Figures[report.LateGrowth] = largest(sizes) / largest(sizes[:len(sizes)*2/3])
		sample.Figures[report.Retained] = float64(left) / (sample.PerSecond * window.Seconds())
		return sample, errors.Join(err, c.VerifyEffects(r))
	}
}
