package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/durability/sqlite"
)

const (
	reachTimeout = 10 * time.Second
	closeTimeout = 2 * time.Second
)

// stores holds the flags that name the stores, and then the stores themselves.
type stores struct {
	Database     string `short:"d" env:"GULO_DATABASE_URL" placeholder:"URL" help:"A postgres:// or redis:// URL, or the path of a SQLite file."`
	Claims       string `env:"GULO_CLAIMS_URL" placeholder:"URL" help:"The service's ClaimStore, if its keys are kept apart."`
	Schema       string `env:"GULO_SCHEMA" default:"gulo" help:"The PostgreSQL schema."`
	RedisPrefix  string `env:"GULO_REDIS_PREFIX" default:"gulo" help:"The prefix of the Redis keys."`
	RedisCluster bool   `env:"GULO_REDIS_CLUSTER" help:"The Redis URL leads to a cluster."`

	opened []store
}

type store interface {
	dedup.Store
	Close(context.Context) error
}

// access says whether a missing SQLite file is an error.
type access bool

const (
	mustExist access = true
	mayCreate access = false
)

func (s *stores) open(ctx context.Context, mode access) (*admin.Admin, error) {
	if s.Database == "" {
		return nil, usage("name the store with --database or GULO_DATABASE_URL")
	}
	var (
		options admin.Options
		err     error
	)
	options.ClaimStore, err = s.reach(ctx, s.Database, mode)
	if err != nil {
		return nil, err
	}
	options.Store, _ = options.ClaimStore.(durability.Store)
	if s.Claims != "" {
		options.ClaimStore, err = s.reach(ctx, s.Claims, mode)
		if err != nil {
			return nil, fmt.Errorf("--claims: %w", err)
		}
	}
	return admin.New(options)
}

func (s *stores) reach(ctx context.Context, address string, mode access) (store, error) {
	kind, err := kindOf(address)
	if err != nil {
		return nil, err
	}
	var opened store
	switch kind {
	case kindPostgres:
		opened, err = postgres.Open(postgres.Options{URL: address, Schema: s.Schema})
		if malformed, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
			malformed.ConnString = "the URL"
			err = usageError{malformed}
		}
	case kindRedis:
		opened, err = redis.Open(redis.Options{URL: address, Prefix: s.RedisPrefix, Cluster: s.RedisCluster})
	case kindSQLite:
		path := strings.TrimPrefix(strings.TrimPrefix(address, "sqlite://"), "sqlite:")
		opened, err = sqlite.Open(sqlite.Options{Path: path, MustExist: mode == mustExist})
	}
	if err != nil {
		return nil, err
	}
	s.opened = append(s.opened, opened)

	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	err = opened.Ping(ctx)
	if err != nil && !errors.Is(err, durability.ErrUnavailable) { // a read-only database can still be inspected
		return nil, fmt.Errorf("reach %s: %w", kind, err)
	}
	return opened, nil
}

// close ignores errors, since every change has been committed by now.
func (s *stores) close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, opened := range s.opened {
		_ = opened.Close(ctx)
	}
}
