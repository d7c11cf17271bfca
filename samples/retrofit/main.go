// Retrofit guards an existing net/http server and an existing grpc-go server,
// without fx or the bus. Neither server's handlers change.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/reflection"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	ordersv1 "github.com/gulobus/gulo/samples/orders/api/orders/v1"
	"github.com/gulobus/gulo/telemetry"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

// shop is the existing service. It knows nothing of Gulo.
type shop struct {
	ordersv1.UnimplementedOrderServiceServer
	orders atomic.Int64
}

func (s *shop) CreateOrder(_ context.Context, r *ordersv1.CreateOrderRequest) (*ordersv1.Order, error) {
	return &ordersv1.Order{Id: fmt.Sprint(s.orders.Add(1)), Sku: r.GetSku()}, nil
}

func (s *shop) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintln(w, "order", s.orders.Add(1))
}

func guardHTTP(engine *dedup.Engine, existing http.Handler) (*http.ServeMux, error) {
	// snippet:start http
	guard, err := httpdedup.Middleware(engine, "POST /orders", dedup.Idempotent(), httpdedup.Options{Anonymous: true})
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("POST /orders", guard(existing))
	// snippet:end
	return mux, nil
}

func guardGRPC(engine *dedup.Engine, existing ordersv1.OrderServiceServer) (*grpc.Server, error) {
	// snippet:start grpc
	guards := gulogrpc.NewInterceptors(engine, gulogrpc.InterceptorOptions{})
	guards.Dedup(ordersv1.OrderService_CreateOrder_FullMethodName, dedup.Deduplicated())

	server := grpc.NewServer(guards.ServerOptions()...)
	ordersv1.RegisterOrderServiceServer(server, existing)
	reflection.Register(server)
	return server, guards.Check(server)
	// snippet:end
}

// serve runs both servers until ctx ends.
func serve(ctx context.Context, path string, webListener, rpcListener net.Listener) error {
	// snippet:start engine
	store, err := sqlite.Open(sqlite.Options{Path: path}) // or postgres.Open, or redis.Open
	if err != nil {
		return err
	}
	claims := durability.NewDeduplicator(store, durability.Options{EnableMessageDeduplication: true}, telemetry.Options{})
	if err := claims.Start(ctx); err != nil {
		return err
	}
	// snippet:end

	existing := &shop{}
	mux, err := guardHTTP(claims.Engine(), existing)
	if err != nil {
		return err
	}
	rpc, err := guardGRPC(claims.Engine(), existing)
	if err != nil {
		return err
	}
	web, failed := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}, make(chan error, 2)
	go func() { failed <- web.Serve(webListener) }()
	go func() { failed <- rpc.Serve(rpcListener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	// The servers stop first, so that their calls' claims can be settled.
	stopping, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	rpc.GracefulStop()
	return errors.Join(err, web.Shutdown(stopping), claims.Stop(stopping), store.Close(stopping))
}

func main() {
	webAddr := flag.String("http", "127.0.0.1:8080", "HTTP `address`")
	rpcAddr := flag.String("grpc", "127.0.0.1:9090", "gRPC `address`")
	path := flag.String("database", "retrofit.db", "SQLite `file` for the claims")
	flag.Parse()

	web, webErr := net.Listen("tcp", *webAddr)
	rpc, rpcErr := net.Listen("tcp", *rpcAddr)
	err := errors.Join(webErr, rpcErr)
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = serve(ctx, *path, web, rpc)
		stop()
	}
	if err != nil {
		log.Fatal(err)
	}
}
