package main

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/test/chaos/shop"
)

// lease is short, so that a run has time for many to lapse.
const lease = time.Second

// plan describes one run.
type plan struct {
	name         string
	keys, faults int
	clients      int
	seed         uint64
	// The lanes strike side by side, so their faults overlap.
	lanes             [][]fault
	onRedis, unsealed bool
}

// rig is a site with its own PostgreSQL, and a proxy between the instances and each server.
type rig struct {
	plan
	site
	postgres           *servers.Postgres
	redis              *servers.RedisCluster
	toPostgres, toNATS *servers.Proxy
}

func (p plan) run(ctx context.Context) (_ *report, err error) {
	r := &rig{plan: p}
	defer func() { err = errors.Join(err, r.Close()) }()
	if err := r.build(ctx); err != nil {
		return nil, err
	}

	began, l := time.Now(), &load{rig: r, struck: map[string]int{}}
	defer l.showProgress(ctx)()
	var faultsOver atomic.Bool
	err = together(ctx,
		func(ctx context.Context) error { return l.drive(ctx, &faultsOver) },
		func(ctx context.Context) error {
			defer faultsOver.Store(true)
			return l.runLanes(ctx)
		},
	)
	if err == nil {
		err = l.audit(ctx)
	}
	if err != nil {
		return nil, err
	}
	books, err := r.settledBooks(ctx)
	if err != nil {
		return nil, err
	}
	for _, instance := range r.instances {
		err = errors.Join(err, stop(ctx, instance, 0))
	}
	return &report{load: l, books: books, flaws: l.history.Check(books), took: time.Since(began)}, err
}

func (l *load) runLanes(ctx context.Context) error {
	var kinds int
	for _, lane := range l.lanes {
		kinds += len(lane)
	}
	var tasks []func(context.Context) error
	for i, lane := range l.lanes {
		count := (l.faults*len(lane) + kinds - 1) / kinds
		dice := rand.New(rand.NewPCG(l.seed, math.MaxUint64-uint64(i)))
		tasks = append(tasks, func(ctx context.Context) error { return l.runLane(ctx, lane, count, dice) })
	}
	return together(ctx, tasks...)
}

func (r *rig) build(ctx context.Context) (err error) {
	if r.postgres, err = servers.StartPostgres(ctx); err != nil {
		return err
	}
	r.own(r.postgres.Close)
	if err := r.open(ctx, r.postgres.URL(), "shop"); err != nil {
		return err
	}
	if r.toPostgres, err = servers.StartProxy(r.postgres.Addr()); err != nil {
		return err
	}
	r.own(r.toPostgres.Close)
	if r.toNATS, err = servers.StartProxy(r.broker.Addr()); err != nil {
		return err
	}
	r.own(r.toNATS.Close)

	config := shop.Config{
		Schema: r.schema, NATSURL: "nats://" + r.toNATS.Addr(), Unsealed: r.unsealed,
		Lease: lease, StopTimeout: 10 * time.Second, Workers: 32,
		MaxCrashes: math.MaxInt32, // the rig's kills must not be blamed on messages
	}
	if r.onRedis {
		if r.redis, err = servers.StartRedisCluster(ctx, "--appendonly", "yes", "--appendfsync", "always"); err != nil {
			return err
		}
		r.own(r.redis.Close)
		addrs := r.redis.Addrs()
		config.RedisURL = "redis://" + addrs[0] + "?addr=" + strings.Join(addrs[1:], "&addr=")
	}
	url, err := servers.PostgresURLAt(r.postgres.URL(), r.toPostgres.Addr())
	if err != nil {
		return err
	}
	// pgx's default mode sends statements by name, so the proxy sees the COMMITs of only the other two.
	for _, mode := range []string{"cache_statement", "cache_describe", "cache_describe"} {
		config.PostgresURL = url + "&default_query_exec_mode=" + mode
		if _, err := r.addInstance(ctx, config); err != nil {
			return err
		}
	}
	return nil
}
