package main

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/test/chaos/shop"
)

// lease is short, so that a run has time for many to lapse.
const lease = time.Second

// postgresSettings make a restart quick, and keep the log short.
var postgresSettings = []string{
	// The rig kills processes and not the machine, so what is written needs no sync, and no page is torn.
	"fsync=off", "full_page_writes=off",
	"max_wal_size=64MB", "min_wal_size=32MB", "wal_keep_size=256MB", "wal_recycle=off", "wal_init_zero=off",
	"wal_retrieve_retry_interval=100ms", "shared_buffers=256MB",
	"log_min_messages=log", "log_min_error_statement=panic", "log_checkpoints=off", "checkpoint_warning=0",
}

// rig is a site with its own PostgreSQL, and proxies between the instances and each server.
type rig struct {
	plan
	site
	// pair has no standby, unless the plan asks for one.
	pair      *servers.PostgresPair
	redis     *servers.RedisCluster
	toNATS    *servers.Proxy
	instances []*instance
	rollout   rollout
}

// instance is one process of the shop, with its own way to each PostgreSQL server.
type instance struct {
	*servers.Self
	config     shop.Config
	toPostgres map[*servers.Postgres]*servers.Proxy
	// troubled is set while a fault is aimed at it.
	troubled atomic.Bool
}

func (p plan) run(ctx context.Context) (_ *report, err error) {
	r := &rig{plan: p}
	defer func() { err = errors.Join(err, r.Close()) }()
	if err := r.build(ctx); err != nil {
		return nil, err
	}

	began, l := time.Now(), &load{rig: r, struck: map[string]int{}, guarded: map[guard]int{}}
	defer l.showProgress(ctx)()
	var faultsOver atomic.Bool
	err = together(ctx,
		func(ctx context.Context) error { return l.drive(ctx, &faultsOver) },
		func(ctx context.Context) error {
			defer faultsOver.Store(true)
			err := l.runLanes(ctx)
			if err == nil && l.deploys {
				err = l.finishRollback(ctx)
			}
			return err
		},
	)
	if err == nil && l.deploys {
		err = l.redeployAndReplay(ctx)
	}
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
		err = errors.Join(err, stop(ctx, instance.Self, 0))
	}
	return &report{load: l, books: books, flaws: l.history.Check(books), took: time.Since(began)}, err
}

func (r *rig) build(ctx context.Context) error {
	url, err := r.startPostgres(ctx)
	if err != nil {
		return err
	}
	err = r.open(ctx, url, "shop")
	if err != nil {
		return err
	}
	r.toNATS, err = r.startProxy(r.broker.Addr())
	if err != nil {
		return err
	}

	config := shop.Config{
		Schema: r.schema, NATSURL: "nats://" + r.toNATS.Addr(), Unsealed: r.unsealed,
		Lease: lease, StoreTimeout: 2 * lease, StopTimeout: 10 * time.Second, Workers: 32,
		MaxCrashes: math.MaxInt32, // the rig's kills must not be blamed on messages
	}
	if r.deploys {
		config.Build = shop.OldBuild
	}
	if r.onRedis {
		config.RedisURL, err = r.startRedis(ctx)
		if err != nil {
			return err
		}
	}
	if r.withBrokers {
		err = r.startBrokers(ctx, &config)
		if err != nil {
			return err
		}
	}
	// pgx's default mode sends statements by name, so a proxy can read the statements of only the other two.
	for i, mode := range []string{"cache_statement", "cache_describe", "cache_describe"} {
		config.OwnPool = i == 2
		err = r.startInstance(ctx, config, mode)
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) startPostgres(ctx context.Context) (url string, err error) {
	if r.withStandby {
		r.pair, err = servers.StartPostgresPair(ctx, postgresSettings...)
		if err != nil {
			return "", err
		}
		r.own(r.pair.Close)
		return r.pair.URL(), nil
	}
	primary, err := servers.StartPostgres(ctx, postgresSettings...)
	if err != nil {
		return "", err
	}
	r.own(primary.Close)
	r.pair = &servers.PostgresPair{Primary: primary}
	return primary.URL(), nil
}

func (r *rig) startRedis(ctx context.Context) (url string, err error) {
	r.redis, err = servers.StartRedisCluster(ctx, "--appendonly", "yes", "--appendfsync", "always")
	if err != nil {
		return "", err
	}
	r.own(r.redis.Close)
	addrs := r.redis.Addrs()
	return "redis://" + addrs[0] + "?addr=" + strings.Join(addrs[1:], "&addr="), nil
}

func (r *rig) startProxy(upstream string) (*servers.Proxy, error) {
	proxy, err := servers.StartProxy(upstream)
	if err == nil {
		r.own(proxy.Close)
	}
	return proxy, err
}

func (r *rig) startInstance(ctx context.Context, config shop.Config, queryMode string) error {
	added := &instance{config: config, toPostgres: map[*servers.Postgres]*servers.Proxy{}}
	var hosts []string
	for _, server := range []*servers.Postgres{r.pair.Primary, r.pair.Standby} {
		if server == nil {
			continue
		}
		proxy, err := r.startProxy(server.Addr())
		if err != nil {
			return err
		}
		added.toPostgres[server], hosts = proxy, append(hosts, proxy.Addr())
	}
	url, err := servers.PostgresURLAt(r.pair.Primary.URL(), strings.Join(hosts, ","))
	if err != nil {
		return err
	}
	added.config.PostgresURL = url + "&default_query_exec_mode=" + queryMode
	added.Self, err = r.addInstance(ctx, added.config)
	r.instances = append(r.instances, added)
	return err
}
