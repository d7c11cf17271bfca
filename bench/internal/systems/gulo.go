package systems

import (
	"context"
	"os"
	"path/filepath"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/servers"
)

const (
	// guloConnections is what the store opens for itself by default, with its listener.
	guloConnections = 7
	countClaims     = `SELECT count(*) FROM gulo.claims WHERE state = 2`
	countEnvelopes  = `SELECT count(*) FROM gulo.envelopes`
)

type echo struct {
	Text string `json:"text"`
}

func (echo) MessageName() string { return "bench.echo" }

func echoHandler(r *rig.Round, options ...handlers.Option) handlers.Handler {
	return handlers.Request(func(_ context.Context, e echo) (echo, error) { return echo{r.Handle(e.Text)}, nil }, options...)
}

func newBus(options bus.Options) *bus.Bus {
	options.Durability.EnableMessageDeduplication = true
	return bus.New(options)
}

func openStore(ctx context.Context, r *rig.Round, tables ...string) (*postgres.Store, error) {
	pool, err := openPool(ctx, r, guloConnections, tables...)
	if err != nil {
		return nil, err
	}
	store, err := postgres.Open(postgres.Options{Pool: pool})
	if err != nil {
		return nil, err
	}
	r.Defer(store.Close)
	return store, nil
}

func onPostgres(ctx context.Context, r *rig.Round, options bus.Options, tables ...string) (*bus.Bus, error) {
	store, err := openStore(ctx, r, tables...)
	if err != nil {
		return nil, err
	}
	options.Store = store
	return newBus(options), nil
}

func start(ctx context.Context, r *rig.Round, b *bus.Bus, set ...handlers.Handler) error {
	b.Register(set...)
	r.Defer(b.Stop)
	return b.Start(ctx)
}

func invoker(b *bus.Bus) measure.Call {
	return func(ctx context.Context, key, text string) (string, error) {
		reply, err := bus.Invoke[echo](ctx, b, echo{text}, bus.Key(key))
		return reply.Text, err
	}
}

// Gulo is an Idempotent handler on PostgreSQL. Zero values are its defaults.
type Gulo struct{ Window, SweepInterval time.Duration }

// Open starts the bus.
func (g Gulo) Open(ctx context.Context, r *rig.Round) (measure.Service, error) {
	b, err := onPostgres(ctx, r, bus.Options{Durability: durability.Options{SweepInterval: g.SweepInterval}})
	if err != nil {
		return measure.Service{}, err
	}
	return measure.Service{Call: invoker(b), Stored: r.DB.Counter(countClaims)},
		start(ctx, r, b, echoHandler(r, handlers.Dedup(dedup.Idempotent(dedup.Window(g.Window)))))
}

// GuloSQLite is an Idempotent handler on a SQLite file.
func GuloSQLite(ctx context.Context, r *rig.Round) (measure.Service, error) {
	dir, err := os.MkdirTemp("", "gulo-bench-")
	if err != nil {
		return measure.Service{}, err
	}
	r.DeferClose(func() error { return os.RemoveAll(dir) })
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "bench.db")})
	if err != nil {
		return measure.Service{}, err
	}
	r.Defer(store.Close)
	b := newBus(bus.Options{Store: store})
	return measure.Service{Call: invoker(b), Stored: func(ctx context.Context) (n int, err error) {
		err = store.DB().QueryRowContext(ctx, `SELECT count(*) FROM gulo_claims WHERE state = 2`).Scan(&n)
		return n, err
	}}, start(ctx, r, b, echoHandler(r, handlers.Dedup(dedup.Idempotent())))
}

// GuloRedis is an Idempotent handler on a Redis server that syncs every write, as PostgreSQL does.
func GuloRedis(ctx context.Context, r *rig.Round) (measure.Service, error) {
	server, err := servers.StartRedis(ctx, "--appendonly", "yes", "--appendfsync", "always")
	if err != nil {
		return measure.Service{}, err
	}
	r.DeferClose(server.Close)
	client := goredis.NewClient(&goredis.Options{Addr: server.Addr(), ReadTimeout: time.Minute})
	r.DeferClose(client.Close)
	store, err := redis.Open(redis.Options{URL: "redis://" + server.Addr()})
	if err != nil {
		return measure.Service{}, err
	}
	r.Defer(store.Close)
	b := newBus(bus.Options{ClaimStore: store})
	return measure.Service{Call: invoker(b), Stored: func(ctx context.Context) (int, error) {
		claims, err := client.Keys(ctx, "gulo:{*}:*").Result()
		return len(claims), err
	}}, start(ctx, r, b, echoHandler(r, handlers.Dedup(dedup.Idempotent())))
}

// GuloPlain is a handler with no policy, on a bus with no store.
func GuloPlain(ctx context.Context, r *rig.Round) (measure.Call, error) {
	b := bus.New(bus.Options{})
	return func(ctx context.Context, _, text string) (string, error) {
		reply, err := bus.Invoke[echo](ctx, b, echo{text})
		return reply.Text, err
	}, start(ctx, r, b, echoHandler(r))
}

// GuloQueue is the default durable queue on PostgreSQL.
type GuloQueue bus.QueueOptions

// Open starts the bus.
func (g GuloQueue) Open(ctx context.Context, r *rig.Round) (measure.Queue, error) {
	b, err := onPostgres(ctx, r, bus.Options{Queues: map[string]bus.QueueOptions{"default": bus.QueueOptions(g)}})
	if err != nil {
		return measure.Queue{}, err
	}
	send := func(ctx context.Context, text string) error { return b.Send(ctx, echo{text}) }
	return measure.Queue{Send: send, Unsettled: r.DB.Counter(countEnvelopes)}, start(ctx, r, b, echoHandler(r))
}
