// Package postgres keeps Gulo's claims and envelopes in a schema of a PostgreSQL
// database, beside the application's own tables.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/migration"
	"github.com/gulobus/gulo/internal/sqltx"
	"github.com/gulobus/gulo/internal/text"
)

const (
	defaultSchema          = "gulo"
	defaultPoolSize        = 16
	defaultConnectTimeout  = 10 * time.Second
	defaultConnections     = 6
	minConnections         = 3
	defaultIdleTransaction = 5 * time.Minute
	maxIdentifierBytes     = 63
)

// Options configures a [Store]. Set URL or Pool, and not both.
type Options struct {
	// URL is a connection string as pgxpool reads it. Unless it has
	// pool_max_conns, up to 16 handlers can be in a transaction at once.
	URL string
	// Pool is the application's own pool, which the store never closes.
	Pool *pgxpool.Pool

	// Schema holds Gulo's tables, and is taken literally. The default is "gulo".
	// Services that share a database need a schema each.
	Schema string
	// DisableMigrations stops the store from changing the schema: apply [MigrationSQL]
	// yourself. Start-up fails if the tables are missing, and warns if they are
	// those of an earlier release. By default the store migrates by itself.
	DisableMigrations bool
	// DisableListen turns off LISTEN and NOTIFY, as a pooler in transaction mode
	// needs. Other instances' messages are then found by polling alone.
	DisableListen bool

	// StoreConnections is how many connections the store may open for itself,
	// with the pool's settings, so that busy handlers cannot starve a lease. One
	// more listens. The default is 6, and the least is 3.
	StoreConnections int
	// IdleTransactionTimeout makes the server end a handler's transaction that
	// has sent nothing for that long, which frees the locks of a frozen process. The default is 5 minutes.
	IdleTransactionTimeout time.Duration
}

// Store is a durability.Store in PostgreSQL. It is safe for concurrent use.
type Store struct {
	private
	options Options
	// pool is the application's, and holds handlers' transactions. own runs the store's statements.
	pool, own *pgxpool.Pool
	// untuned is own's configuration without its short wait for locks, for migrations.
	untuned  *pgxpool.Config
	schema   schema
	queries  sync.Map // template → SQL
	prepares bool     // whether statements may be prepared by name

	// These keep operators' slow queries, and polling, from taking all of own.
	inspecting, fetching share
	announcer            *announcer
	cursors              sync.Map // cursorKey → *cursor
	sweepCursor          sweepCursor
	claimOrder           claimOrder
	sealTexts            sealTexts
	grouping             grouping
	storable             repertoire
	// sawStandby says that the last read of claims found a synchronous standby.
	sawStandby     atomic.Bool
	sqlDB          sqltx.DB // behind SQLTx
	tracesHandlers bool     // whether pool has a tracer
	versions       migration.Versions
	upgrades       upgrades
}

// internals has the methods that only Gulo's own packages call.
type internals struct{ *Store }

type private = ability.Private

var _ durability.Store = (*Store)(nil)

// Open checks options and returns a store. It connects, and makes its tables, when a bus starts.
func Open(options Options) (*Store, error) {
	s, err := open(options)
	if err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	return s, nil
}

func open(options Options) (s *Store, err error) {
	options.StoreConnections = cmp.Or(options.StoreConnections, defaultConnections)
	options.IdleTransactionTimeout = cmp.Or(options.IdleTransactionTimeout, defaultIdleTransaction)
	switch {
	case (options.URL == "") == (options.Pool == nil):
		return nil, errors.New("set one of Options.URL and Options.Pool")
	case options.StoreConnections < minConnections:
		return nil, fmt.Errorf("option StoreConnections is %d: make it at least %d", options.StoreConnections, minConnections)
	case options.IdleTransactionTimeout < time.Millisecond:
		return nil, fmt.Errorf("option IdleTransactionTimeout is %s: make it at least 1ms", options.IdleTransactionTimeout)
	}
	s = &Store{options: options, pool: options.Pool}
	s.private = ability.Keep(internals{s})
	s.inspecting, s.fetching = make(share, options.StoreConnections/3), make(share, options.StoreConnections/2)
	s.schema, err = newSchema(options.Schema)
	if err != nil {
		return nil, err
	}
	if s.pool == nil {
		s.pool, err = newPool(options.URL)
		if err != nil {
			return nil, err
		}
	}

	config := s.pool.Config()
	s.grouping.init(config)
	config.MaxConns, config.MinConns, config.MinIdleConns = int32(min(options.StoreConnections, 1<<16)), 0, 0
	s.tracesHandlers = config.ConnConfig.Tracer != nil
	config.ConnConfig.Tracer = nil // it would be given users' replies and messages
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, defaultConnectTimeout)
	s.prepares = config.ConnConfig.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement
	if options.Pool != nil {
		preferWritableHost(&config.ConnConfig.Config)
		noteCanceledWaits(&config.ConnConfig.Config)
	} else {
		config.AfterConnect = nil
	}
	s.untuned = config.Copy()
	s.prepareSessions(config)
	s.own, err = pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, err
	}
	s.announcer = newAnnouncer(s)
	return s, nil
}

func newPool(url string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = max(config.MaxConns, defaultPoolSize)
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, defaultConnectTimeout)
	preferWritableHost(&config.ConnConfig.Config)
	closeWhenReadOnly(&config.ConnConfig.Config)
	listenToHandlersCommits(config)
	return pgxpool.NewWithConfig(context.Background(), config)
}

// Pool returns the pool that holds handlers' transactions, for the application's own queries.
func (s *Store) Pool() *pgxpool.Pool { return s.pool }

// Close closes the connections that the store opened, and waits until ctx ends for those in use. Stop the bus first.
func (s *Store) Close(ctx context.Context) error {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		s.upgrades.stop()
		s.announcer.stop()
		s.sqlDB.Close()
		s.own.Close()
		if s.options.Pool == nil {
			s.pool.Close()
		}
	}()
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("postgres: closed with connections still in use: %w", ctx.Err())
	}
}

// schema is a name that is safe to put in SQL.
type schema string

func newSchema(name string) (schema, error) {
	name = cmp.Or(name, defaultSchema)
	err := text.CheckName(name)
	if err != nil {
		return "", fmt.Errorf("the schema's name %w", err)
	}
	if len(name) > maxIdentifierBytes || strings.Contains(name, "$") { // a dollar sign could end a function's body
		return "", fmt.Errorf("the schema's name %q must be at most %d bytes, without a dollar sign", name, maxIdentifierBytes)
	}
	return schema(name), nil
}

// fill puts the name in place of each {schema}.
func (s schema) fill(template string) string {
	return strings.ReplaceAll(template, "{schema}", pgx.Identifier{string(s)}.Sanitize())
}

// sql is fill for templates that are constants.
func (s *Store) sql(template string) string {
	filled, ok := s.queries.Load(template)
	if !ok {
		filled, _ = s.queries.LoadOrStore(template, s.schema.fill(template))
	}
	return filled.(string)
}
