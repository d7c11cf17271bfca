package gulogrpc_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	testv1 "github.com/gulobus/gulo/internal/testkit/testproto/v1"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

type Pay struct {
	Cents int64 `json:"cents"`
}

func (Pay) MessageName() string { return "payments.pay" }

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// withServer runs use against a server that setup has filled, on a temporary SQLite file.
func withServer(setup func(*bus.Bus, *gulogrpc.Server), use func(ctx context.Context, addr string)) {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "gulo-example-")
	defer os.RemoveAll(dir)
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "example.db")})
	check(err)
	b := bus.New(bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}})
	server := gulogrpc.NewServer(b, gulogrpc.Options{Addr: "127.0.0.1:0", Anonymous: true})
	setup(b, server)
	check(b.Start(ctx))
	use(ctx, server.Addr().String())
	check(errors.Join(b.Stop(ctx), store.Close(ctx)))
}

var plainText = grpc.WithTransportCredentials(insecure.NewCredentials())

func ExampleCodeFirst() {
	// snippet:start codefirst
	const pay gulogrpc.Unary[Pay, string] = "/shop.Payments/Pay" // shared by the server and its clients

	setup := func(b *bus.Bus, server *gulogrpc.Server) {
		b.Register(handlers.Request(func(_ context.Context, p Pay) (string, error) { return fmt.Sprint("paid ", p.Cents), nil }))
		server.Register(gulogrpc.CodeFirst(pay))
		server.Dedup("shop.Payments", dedup.Idempotent())
	}
	// snippet:end
	withServer(setup, func(ctx context.Context, addr string) {
		// snippet:start client
		retrier := gulogrpc.Retrier{Guarded: []string{"shop.Payments"}}
		conn, err := grpc.NewClient(addr, retrier.DialOptions(plainText)...)
		check(err)
		defer conn.Close()

		var replayed bool
		for range 2 {
			reply, err := pay.Call(ctx, conn, Pay{Cents: 500}, gulogrpc.Key("invoice-1"), gulogrpc.Replayed(&replayed))
			fmt.Println(reply, replayed, err)
		}
		// snippet:end
	})
	// Output:
	// paid 500 false <nil>
	// paid 500 true <nil>
}

func callTwice(ctx context.Context, addr string) {
	conn, err := grpc.NewClient(addr, gulogrpc.Retrier{}.DialOptions(plainText)...)
	check(err)
	defer conn.Close()
	for range 2 {
		reply, err := testv1.NewEchoClient(conn).Unary(ctx, &testv1.Note{Text: "hello"}, gulogrpc.Key("k"))
		fmt.Printf("%q, duplicate: %t\n", reply.GetText(), errors.Is(err, dedup.ErrDuplicate))
	}
}

func ExampleProtoFirst() {
	withServer(func(b *bus.Bus, server *gulogrpc.Server) {
		b.Register(handlers.Request(func(_ context.Context, n *testv1.Note) (*testv1.Receipt, error) {
			return &testv1.Receipt{Text: n.GetText()}, nil
		}))
		server.Register(gulogrpc.ProtoFirst(&testv1.Echo_ServiceDesc, gulogrpc.Omit(testv1.Echo_ServerStream_FullMethodName),
			gulogrpc.Omit(testv1.Echo_ClientStream_FullMethodName), gulogrpc.Omit(testv1.Echo_BidiStream_FullMethodName)))
		server.Dedup(testv1.Echo_Unary_FullMethodName, dedup.Deduplicated())
	}, callTwice)
	// Output:
	// "hello", duplicate: false
	// "", duplicate: true
}

type echoServer struct {
	testv1.UnimplementedEchoServer
	bus *bus.Bus
}

func (s echoServer) Unary(ctx context.Context, n *testv1.Note) (*testv1.Receipt, error) {
	return gulogrpc.Forward(ctx, s.bus, Pay{Cents: int64(len(n.GetText()))}, func(reply string) *testv1.Receipt { return &testv1.Receipt{Text: reply} })
}

func ExampleHandWritten() {
	withServer(func(b *bus.Bus, server *gulogrpc.Server) {
		b.Register(handlers.Request(func(_ context.Context, p Pay) (string, error) { return fmt.Sprint("paid ", p.Cents), nil }))
		server.Register(gulogrpc.HandWritten(&testv1.Echo_ServiceDesc, echoServer{bus: b}))
		server.Dedup(testv1.Echo_ServiceDesc.ServiceName, dedup.Deduplicated())
	}, callTwice)
	// Output:
	// "paid 5", duplicate: false
	// "", duplicate: true
}

func ExampleInterceptors() {
	guards := gulogrpc.NewInterceptors(nil, gulogrpc.InterceptorOptions{})
	guards.Dedup("/gulo.test.v1.Echo/Misspelt", dedup.Deduplicated())
	server := grpc.NewServer(guards.ServerOptions()...)
	testv1.RegisterEchoServer(server, echoServer{})
	fmt.Printf("%.125s", guards.Check(server))
	// Output:
	// the gRPC server is misconfigured:
	// gRPC /gulo.test.v1.Echo/Misspelt: it has a policy, but no such RPC or service is registered
}
