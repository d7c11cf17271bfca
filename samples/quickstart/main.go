// Quickstart sends one order twice over HTTP and another twice over gRPC, and shows that each is placed once.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"go.uber.org/fx"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

// snippet:start service
type placeOrder struct {
	SKU string `json:"sku"`
}

func (placeOrder) MessageName() string { return "orders.place" }

type order struct {
	Number int64  `json:"number"`
	SKU    string `json:"sku"`
}

var runs atomic.Int64

func place(_ context.Context, cmd placeOrder) (order, error) {
	return order{Number: runs.Add(1), SKU: cmd.SKU}, nil
}

func shop(path, addr string) fx.Option {
	return fx.Options(
		sqlite.Module(sqlite.Options{Path: path}), // or postgres.Module
		bus.Module(bus.Options{Durability: durability.Options{EnableMessageDeduplication: true}}),
		handlers.Supply(handlers.Request(place)),
		gulohttp.Module(gulohttp.Options{Addr: addr, Anonymous: true}),
		gulohttp.Endpoints(gulohttp.Post[placeOrder, order]("/orders", gulohttp.Dedup(dedup.Idempotent()))),
	)
}

// snippet:end

const placeRPC gulogrpc.Unary[placeOrder, order] = "/shop.Orders/Place"

// overGRPC is a second way to the same handler. Its policy refuses a repeat, where the route's gives it the first response.
func overGRPC() fx.Option {
	return fx.Options(
		gulogrpc.Module(gulogrpc.Options{Addr: "127.0.0.1:0"}),
		gulogrpc.Services(gulogrpc.CodeFirst(placeRPC)),
		gulogrpc.Dedup(string(placeRPC), dedup.Deduplicated()),
	)
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "gulo-quickstart-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	var web *gulohttp.Server
	var rpc *gulogrpc.Server
	app := fx.New(shop(filepath.Join(dir, "shop.db"), "127.0.0.1:0"), overGRPC(), fx.Populate(&web, &rpc), fx.NopLogger)
	if err := app.Start(ctx); err != nil {
		return err
	}
	defer func() { _ = app.Stop(ctx) }()

	for range 2 {
		if err := post(ctx, "http://"+web.Addr().String()+"/orders"); err != nil {
			return err
		}
	}
	conn, err := grpc.NewClient(rpc.Addr().String(), gulogrpc.Retrier{}.DialOptions(grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		return err
	}
	defer conn.Close()
	for range 2 {
		if placed, err := placeRPC.Call(ctx, conn, placeOrder{SKU: "jam"}, gulogrpc.Key("order-2")); err != nil {
			fmt.Println("gRPC", err)
		} else {
			fmt.Printf("gRPC OK %+v\n", placed)
		}
	}
	fmt.Printf("4 requests with 2 keys: the handler ran %d times\n", runs.Load())
	return nil
}

func post(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(`{"sku": "tea"}`))
	if err != nil {
		return err
	}
	request.Header.Set("Idempotency-Key", "order-1")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	fmt.Printf("HTTP %s replayed=%t %s", response.Status, response.Header.Get("Idempotent-Replayed") == "true", body)
	return err
}
