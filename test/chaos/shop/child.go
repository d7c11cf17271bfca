package shop

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"go.uber.org/goleak"

	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/transports/nats/natsserver"
)

const (
	roleInstance = "child-instance"
	roleBroker   = "child-broker"
	roleKafka    = "child-kafka"
)

// ExitUnfinished is the status of an instance whose stop ran out of time.
const ExitUnfinished = 3

// StartInstance runs an instance in a child process. Its address is that of HTTP.
func StartInstance(ctx context.Context, config Config) (*servers.Self, error) {
	return servers.StartSelf(ctx, config.Args()...)
}

// Args returns the arguments of a child process that is an instance.
func (c Config) Args() []string {
	encoded, _ := json.Marshal(c) // strings and numbers always encode
	return []string{roleInstance, string(encoded)}
}

// StartBroker runs a NATS server with JetStream in a child process.
func StartBroker(ctx context.Context) (*servers.Self, error) {
	return servers.StartSelf(ctx, roleBroker)
}

// StartKafka runs kfake in a child process. Its topic and its group's offsets outlive a kill.
func StartKafka(ctx context.Context) (*servers.Self, error) {
	return servers.StartSelf(ctx, roleKafka)
}

// ServeIfChild does not return in a process that [StartInstance], [StartBroker] or [StartKafka] started. Call it first in main.
func ServeIfChild() {
	args := os.Args[1:]
	if len(args) < 2 || !slices.Contains([]string{roleInstance, roleBroker, roleKafka}, args[0]) {
		// Otherwise a child built with -race sleeps for a second as it exits.
		_ = os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0")
		return
	}
	err := runChild(args)
	if err == nil {
		os.Exit(0)
	}
	fmt.Println(err)
	if errors.Is(err, errUnfinished) {
		os.Exit(ExitUnfinished)
	}
	os.Exit(1)
}

func runChild(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	port := args[len(args)-1]
	switch args[0] {
	case roleBroker:
		return serveBroker(ctx, port)
	case roleKafka:
		return serveKafka(ctx, port)
	}
	var config Config
	if err := json.Unmarshal([]byte(args[1]), &config); err != nil {
		return err
	}
	before := goleak.IgnoreCurrent()
	if err := serve(ctx, config, net.JoinHostPort("127.0.0.1", port)); err != nil {
		return err
	}
	// pgx takes up to 15 seconds to close a broken connection.
	for began := time.Now(); ; {
		if leak := goleak.Find(before); leak == nil || time.Since(began) > 20*time.Second {
			return leak
		}
	}
}

func serveBroker(ctx context.Context, port string) error {
	number, err := strconv.Atoi(port)
	if err != nil {
		return err
	}
	// The rig kills processes and not the machine, so what is written needs no sync.
	server := natsserver.New(natsserver.Options{Dir: "streams", DisableSync: true, Listen: true, Port: number})
	if err := server.Start(ctx); err != nil {
		return err
	}
	fmt.Println(servers.ReadyLine)
	<-ctx.Done()
	return server.Stop(context.Background())
}
