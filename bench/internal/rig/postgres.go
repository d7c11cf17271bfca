package rig

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/internal/testkit/servers"
)

// observer names the rig's own connections, which count toward no budget.
const observer = "bench-observer"

// Cluster is a PostgreSQL server of the benchmark's own.
type Cluster struct {
	admin     *Database
	databases int
}

// StartCluster starts a server with PostgreSQL's default settings, other than
// its limit on connections and those given as "name=value".
func StartCluster(ctx context.Context, owner *Cleanups, settings ...string) (*Cluster, error) {
	server, err := servers.StartPostgres(ctx, settings...)
	if err != nil {
		return nil, err
	}
	owner.DeferClose(server.Close)
	admin, err := observe(ctx, owner, server.URL())
	return &Cluster{admin: admin}, err
}

// Describe gives the server's version, and the settings that decide its durability and its cache.
func (c *Cluster) Describe(ctx context.Context) (description string, err error) {
	err = c.admin.observer.QueryRow(ctx, `
		SELECT 'PostgreSQL ' || current_setting('server_version') || ', ' || string_agg(name || '=' || current_setting(name), ', ')
		FROM unnest(ARRAY['fsync', 'synchronous_commit', 'full_page_writes', 'shared_buffers', 'max_wal_size']) AS name`,
	).Scan(&description)
	return description, err
}

// NewDatabase makes an empty database, which is dropped with its owner.
func (c *Cluster) NewDatabase(ctx context.Context, owner *Cleanups) (*Database, error) {
	c.databases++
	name := "bench_" + strconv.Itoa(c.databases)
	if err := c.admin.Exec(ctx, "CREATE DATABASE "+name); err != nil {
		return nil, err
	}
	owner.Defer(func(ctx context.Context) error { return c.admin.Exec(ctx, "DROP DATABASE "+name+" WITH (FORCE)") })
	address, err := url.Parse(c.admin.URL)
	if err != nil {
		return nil, err
	}
	address.Path = name
	return observe(ctx, owner, address.String())
}

// Database is one database, as the rig sees it from outside the system under test.
type Database struct {
	URL      string
	observer *pgxpool.Pool
}

func observe(ctx context.Context, owner *Cleanups, address string) (*Database, error) {
	pool, err := pgxpool.New(ctx, address+"&application_name="+observer)
	if err != nil {
		return nil, err
	}
	owner.DeferStop(pool.Close)
	return &Database{URL: address, observer: pool}, nil
}

// Pool opens connections for the system under test, each with that much added to its round trips.
func (d *Database) Pool(ctx context.Context, owner *Cleanups, size int, roundTrip time.Duration) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(d.URL + "&pool_max_conns=" + strconv.Itoa(size))
	if err != nil {
		return nil, err
	}
	config.ConnConfig.DialFunc = distant(config.ConnConfig.DialFunc, roundTrip)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	owner.DeferStop(pool.Close)
	return pool, nil
}

// Exec runs a statement.
func (d *Database) Exec(ctx context.Context, sql string, args ...any) error {
	_, err := d.observer.Exec(ctx, sql, args...)
	return err
}

// Int runs a query that gives one integer.
func (d *Database) Int(ctx context.Context, sql string, args ...any) (n int, err error) {
	err = d.observer.QueryRow(ctx, sql, args...).Scan(&n)
	return n, err
}

// Counter returns a function that runs Int.
func (d *Database) Counter(sql string) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) { return d.Int(ctx, sql) }
}

// Strings runs a query that gives one column of text.
func (d *Database) Strings(ctx context.Context, sql string, args ...any) ([]string, error) {
	rows, err := d.observer.Query(ctx, sql, args...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// RowVersions sums up each table's rows by place and transaction. It changes
// when a row is inserted, updated, deleted or locked, and not when one is read.
func (d *Database) RowVersions(ctx context.Context) (map[string]int, error) {
	tables, err := d.Strings(ctx, "SELECT relid::regclass::text FROM pg_stat_user_tables")
	if err != nil {
		return nil, err
	}
	versions := map[string]int{}
	for _, table := range tables {
		versions[table], err = d.Int(ctx, "SELECT coalesce(sum(hashtext(concat_ws(' ', ctid, xmin, xmax))), 0) FROM "+table)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", table, err)
		}
	}
	return versions, nil
}

func (d *Database) connections(ctx context.Context) (int, error) {
	return d.Int(ctx, `
		SELECT count(*) FROM pg_stat_activity
		WHERE datname = current_database() AND backend_type = 'client backend' AND application_name <> $1`, observer)
}

func (d *Database) walPosition(ctx context.Context) (int, error) {
	return d.Int(ctx, "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint")
}
