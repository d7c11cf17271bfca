package shop

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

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
	gulonats "github.com/gulobus/gulo/transports/nats"
)

// Config describes one instance.
type Config struct {
	PostgresURL, Schema, NATSURL string
	// RedisURL, if set, leads to the Redis Cluster that keeps the claims.
	RedisURL string
	// Unsealed makes handlers write outside any transaction.
	Unsealed bool
	Pace     Pace

	Lease, StopTimeout time.Duration
	// Workers and MaxCrashes are those of the handlers' queue.
	Workers, MaxCrashes int
}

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
	store, err := postgres.Open(postgres.Options{URL: config.PostgresURL, Schema: config.Schema})
	if err != nil {
		return err
	}
	options := config.busOptions()
	options.Store = store
	if config.RedisURL != "" {
		claims, err := redis.Open(redis.Options{URL: config.RedisURL, Cluster: true})
		if err != nil {
			return err
		}
		defer claims.Close(ctx)
		options.ClaimStore = claims
	}

	verdicts := make(chan os.Signal, 1)
	signal.Notify(verdicts, syscall.SIGUSR1, syscall.SIGUSR2)
	b := bus.New(options)
	b.Register((&shop{Config: config, bus: b, pool: store.Pool(), stopping: ctx.Done(), verdicts: verdicts}).handlers()...)
	attachTransports(b, addr, config.NATSURL)
	if err := b.Start(ctx); err != nil {
		return err
	}
	fmt.Println(servers.ReadyLine)

	<-ctx.Done()
	deadline, cancel := context.WithTimeout(context.Background(), config.StopTimeout)
	defer cancel()
	if err := errors.Join(b.Stop(deadline), store.Close(deadline)); err != nil {
		return fmt.Errorf("%w: %w", errUnfinished, err)
	}
	return nil
}

func (c Config) busOptions() bus.Options {
	return bus.Options{
		Durability: durability.Options{EnableMessageDeduplication: true, Lease: c.Lease, SweepInterval: 2 * time.Second},
		Telemetry:  telemetry.Options{Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))},
		// A handler whose connection is cut has failed, and here that happens all the time.
		Retry:  []handlers.RetryRule{{Attempts: 1000, Delay: 50 * time.Millisecond, MaxDelay: time.Second}},
		Queues: map[string]bus.QueueOptions{"default": {Concurrency: c.Workers, MaxCrashes: c.MaxCrashes}, gulonats.Queue: {MaxCrashes: c.MaxCrashes}},
	}
}

func attachTransports(b *bus.Bus, addr, natsURL string) {
	gulohttp.NewServer(b, gulohttp.Options{Addr: addr, Anonymous: true}).Register(
		gulohttp.Post[Replayed, Receipt](Path[Replayed]()),
		gulohttp.Post[Refused, Receipt](Path[Refused]()),
		gulohttp.Post[Unrepeatable, Receipt](Path[Unrepeatable]()),
		gulohttp.Post[AtEdge, Receipt](Path[AtEdge](), gulohttp.Dedup(dedup.Idempotent())),
	)

	rpcs := gulogrpc.NewServer(b, gulogrpc.Options{Addr: GRPCAddr(addr), Anonymous: true})
	rpcs.Register(gulogrpc.CodeFirst(RPC[Replayed](), RPC[Refused](), RPC[Unrepeatable](), RPC[AtEdge]()))
	rpcs.Dedup(string(RPC[AtEdge]()), dedup.Deduplicated())

	gulonats.New(b,
		gulonats.Options{
			URL: natsURL, ConnectOptions: Reconnecting(),
			Streams: []jetstream.StreamConfig{{Name: Stream, Subjects: []string{"stream.>"}}},
		},
		gulonats.Serve[Replayed](Subject[Replayed](), gulonats.Anonymous()),
		gulonats.Serve[Refused](Subject[Refused]()),
		gulonats.Serve[Unrepeatable](Subject[Unrepeatable](), gulonats.Anonymous()),
		gulonats.Route[relayed]("stream.relayed"),
		gulonats.Listen(Stream, Consumer, gulonats.AckWait(2*time.Second)),
	)
}

// Reconnecting returns the options of a NATS connection that comes back soon after every fault.
func Reconnecting() []nats.Option {
	return []nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(50 * time.Millisecond),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // the default prints every broken write
	}
}
