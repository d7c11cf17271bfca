package shop

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib" // the driver of shop.db
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/telemetry"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
	gulohttp "github.com/gulobus/gulo/transports/http"
	"github.com/gulobus/gulo/transports/http/httpdedup"
	gulokafka "github.com/gulobus/gulo/transports/kafka"
	gulonats "github.com/gulobus/gulo/transports/nats"
	gulorabbit "github.com/gulobus/gulo/transports/rabbitmq"
)

// Config describes one instance.
type Config struct {
	// PostgresURL must have a query, which the instance adds to.
	PostgresURL, Schema, NATSURL string
	// RedisURL, if set, leads to the Redis Cluster that keeps the claims.
	RedisURL string
	// KafkaAddr and RabbitURL are set together, or not at all.
	KafkaAddr, RabbitURL string
	// OwnPool gives the store the application's pool, in place of the URL.
	OwnPool bool
	Build   Build
	// Unsealed makes handlers write outside any transaction.
	Unsealed bool
	Pace     Pace

	Lease, StopTimeout, StoreTimeout time.Duration
	// Workers and MaxCrashes are those of the handlers' queue.
	Workers, MaxCrashes int
}

// StoreApplication is the application_name of the connections on which Gulo commits.
const StoreApplication = "gulo"

var errUnfinished = errors.New("the stop left work unfinished")

// grpcPortOffset puts an instance's second port below the range of outgoing connections too.
const grpcPortOffset = 10000

// GRPCAddr returns where the instance with that HTTP address serves gRPC.
func GRPCAddr(httpAddr string) string {
	host, port, _ := net.SplitHostPort(httpAddr)
	number, _ := strconv.Atoi(port)
	return net.JoinHostPort(host, strconv.Itoa(number+grpcPortOffset))
}

// serve runs an instance until ctx ends.
func serve(ctx context.Context, config Config, addr string) error {
	verdicts := make(chan os.Signal, 1)
	signal.Notify(verdicts, syscall.SIGUSR1, syscall.SIGUSR2)
	s := &shop{Config: config, stopping: ctx.Done(), verdicts: verdicts}
	err := s.connect(ctx)
	if err != nil {
		return err
	}
	options := config.busOptions()
	options.Store = s.store
	if config.RedisURL != "" {
		claims, err := redis.Open(redis.Options{URL: config.RedisURL, Cluster: true})
		if err != nil {
			return err
		}
		defer claims.Close(ctx)
		options.ClaimStore = claims
	}

	s.bus = bus.New(options)
	s.bus.Register(s.handlers()...)
	s.attachGRPC(addr)
	s.attachNATS()
	if config.usesBrokers() {
		s.attachKafka()
		s.attachRabbitMQ()
	}
	err = s.attachHTTP(addr, options.Telemetry.Logger)
	if err == nil {
		err = s.bus.Start(ctx)
	}
	if err != nil {
		return err
	}
	fmt.Println(servers.ReadyLine)

	<-ctx.Done()
	deadline, cancel := context.WithTimeout(context.Background(), config.StopTimeout)
	defer cancel()
	err = errors.Join(s.bus.Stop(deadline), s.store.Close(deadline))
	if err != nil {
		return fmt.Errorf("%w: %w", errUnfinished, err)
	}
	s.store.Pool().Close()
	return s.db.Close()
}

// connect leaves what it opened to the end of the process, if it fails.
func (s *shop) connect(ctx context.Context) (err error) {
	// The store follows a switchover by itself. The application's own pools have to be told.
	const writable, named = "&target_session_attrs=read-write", "&application_name=" + StoreApplication
	options := postgres.Options{URL: s.PostgresURL + named, Schema: s.Schema}
	if s.OwnPool {
		options.URL = ""
		options.Pool, err = pgxpool.New(ctx, s.PostgresURL+named+writable+"&pool_max_conns=16")
		if err != nil {
			return err
		}
	}
	s.store, err = postgres.Open(options)
	if err != nil {
		return err
	}
	s.db, err = sql.Open("pgx", s.PostgresURL+writable)
	if err != nil {
		return err
	}
	s.db.SetMaxOpenConns(8)
	s.db.SetMaxIdleConns(8)
	s.gorm, err = gorm.Open(gormpostgres.New(gormpostgres.Config{Conn: s.db}), &gorm.Config{DisableAutomaticPing: true, Logger: logger.Discard})
	return err
}

func (c Config) busOptions() bus.Options {
	working := bus.QueueOptions{Concurrency: c.Workers, MaxCrashes: c.MaxCrashes}
	queues := map[string]bus.QueueOptions{sharedQueue: working, limitedQueue: c.limits(), gulonats.Queue: {MaxCrashes: c.MaxCrashes}}
	queues[c.Build.queue()] = working
	if c.usesBrokers() {
		queues[gulokafka.Queue], queues[gulorabbit.Queue] = queues[gulonats.Queue], queues[gulonats.Queue]
	}
	return bus.Options{
		Durability: durability.Options{
			EnableMessageDeduplication: true, Lease: c.Lease, StoreTimeout: c.StoreTimeout, SweepInterval: 2 * time.Second,
			HandlerGrace: c.Build.grace(),
		},
		Telemetry: telemetry.Options{Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))},
		// A handler whose connection is cut has failed, and here that happens all the time.
		Retry:  []handlers.RetryRule{{Attempts: 1000, Delay: 50 * time.Millisecond, MaxDelay: time.Second}},
		Queues: queues,
	}
}

func (s *shop) attachHTTP(addr string, log *slog.Logger) error {
	pattern := "POST " + Path[ByRoute]()
	guard, err := httpdedup.Middleware(s.bus.Engine(), pattern, dedup.Idempotent(), httpdedup.Options{Anonymous: true, Logger: log})
	if err != nil {
		return err
	}
	server := gulohttp.NewServer(s.bus, gulohttp.Options{Addr: addr, Anonymous: true})
	if s.Build != "" {
		server.Register(gulohttp.Post[Checkout, Receipt](Path[Checkout]()))
	}
	server.Register(
		gulohttp.Post[Replayed, Receipt](Path[Replayed]()),
		gulohttp.Post[Refused, Receipt](Path[Refused]()),
		gulohttp.Post[Unrepeatable, Receipt](Path[Unrepeatable]()),
		gulohttp.Post[ByGORM, Receipt](Path[ByGORM]()),
		gulohttp.Post[Deferring, Receipt](Path[Deferring]()),
		gulohttp.Post[AtEdge, Receipt](Path[AtEdge](), gulohttp.Dedup(dedup.Idempotent())),
		gulohttp.Handle(pattern, guard(http.HandlerFunc(s.serveSealingRoute))),
		gulohttp.Handle("GET "+HoldPoolPath, http.HandlerFunc(s.holdPool)),
	)
	return nil
}

func (s *shop) attachGRPC(addr string) {
	rpcs := gulogrpc.NewServer(s.bus, gulogrpc.Options{Addr: GRPCAddr(addr), Anonymous: true})
	rpcs.Register(gulogrpc.CodeFirst(RPC[Replayed](), RPC[Refused](), RPC[Unrepeatable](), RPC[ByGORM](), RPC[Deferring](), RPC[AtEdge]()))
	rpcs.Dedup(string(RPC[AtEdge]()), dedup.Deduplicated())
}

func (s *shop) attachNATS() {
	subjects := []string{OrderSubject, relayedSubject}
	endpoints := []gulonats.Endpoint{
		gulonats.Serve[Replayed](Subject[Replayed](), gulonats.Anonymous()),
		gulonats.Serve[Refused](Subject[Refused]()),
		gulonats.Serve[Unrepeatable](Subject[Unrepeatable](), gulonats.Anonymous()),
		gulonats.Serve[ByGORM](Subject[ByGORM](), gulonats.Anonymous()),
		gulonats.Serve[Deferring](Subject[Deferring](), gulonats.Anonymous()),
		gulonats.Route[relayed](relayedSubject), gulonats.Route[charge](relayedSubject),
	}
	if s.Build == NewBuild {
		subjects = append(subjects, newSubject)
		endpoints = append(endpoints, gulonats.Route[newRelayed](newSubject))
	}
	endpoints = append(endpoints, gulonats.Listen(Stream, Consumer, gulonats.Subjects(subjects...), gulonats.AckWait(2*time.Second)))
	gulonats.New(s.bus, gulonats.Options{
		URL: s.NATSURL, ConnectOptions: Reconnecting(), Streams: []jetstream.StreamConfig{{Name: Stream, Subjects: subjects}},
	}, endpoints...)
}

// Reconnecting returns the options of a NATS connection that comes back soon after every fault.
func Reconnecting() []nats.Option {
	return []nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(50 * time.Millisecond),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // the default prints every broken write
	}
}
