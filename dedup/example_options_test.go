package dedup_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

func ExampleDeduplicated() {
	withBus(handlers.Request(takePayment, handlers.Dedup(dedup.Deduplicated())), func(ctx context.Context, b *bus.Bus) {
		fmt.Println(b.Execute(ctx, Charge{Cents: 500}, bus.Key("k")))
		fmt.Println(b.Execute(ctx, Charge{Cents: 500}, bus.Key("k")))
	})
	// Output:
	// charging 500
	// <nil>
	// a request with this key has already taken effect
}

func ExampleWindow() {
	policy := dedup.Deduplicated(dedup.Window(10 * time.Millisecond)) // in earnest, longer than any client retries
	withBus(handlers.Request(takePayment, handlers.Dedup(policy)), func(ctx context.Context, b *bus.Bus) {
		_ = b.Execute(ctx, Charge{Cents: 500}, bus.Key("k"))
		time.Sleep(20 * time.Millisecond)
		_ = b.Execute(ctx, Charge{Cents: 500}, bus.Key("k"))
	})
	// Output:
	// charging 500
	// charging 500
}

func ExampleOptional() {
	withBus(handlers.Request(takePayment, handlers.Dedup(dedup.Deduplicated(dedup.Optional()))), func(ctx context.Context, b *bus.Bus) {
		_ = b.Execute(ctx, Charge{Cents: 500}) // a client that sends no key is not protected
		_ = b.Execute(ctx, Charge{Cents: 500})
	})
	// Output:
	// charging 500
	// charging 500
}

func ExampleRejectChangedPayload() {
	withBus(handlers.Request(takePayment, handlers.Dedup(dedup.Idempotent(dedup.RejectChangedPayload()))), func(ctx context.Context, b *bus.Bus) {
		_ = b.Execute(ctx, Charge{Cents: 500}, bus.Key("k"))
		fmt.Println(b.Execute(ctx, Charge{Cents: 900}, bus.Key("k")))
	})
	// Output:
	// charging 500
	// this key was already used with a different payload
}

func ExampleAcrossCallers() {
	// snippet:start across
	oncePerInvoice := dedup.Deduplicated(dedup.AcrossCallers(), dedup.KeyFrom(func(c Charge) string { return c.Invoice }))
	// snippet:end
	withBus(handlers.Request(takePayment, handlers.Dedup(oncePerInvoice)), func(ctx context.Context, b *bus.Bus) {
		for _, name := range []string{"ann", "bob"} {
			ctx := message.WithCaller(ctx, message.Caller{ID: name, Tenant: "acme"})
			fmt.Println(name, b.Execute(ctx, Charge{Invoice: "42", Cents: 500}))
		}
	})
	// Output:
	// charging 500
	// ann <nil>
	// bob a request with this key has already taken effect
}

func ExampleWait() {
	// snippet:start wait
	policy := dedup.Idempotent(dedup.Wait(30 * time.Second))
	// snippet:end
	withBus(handlers.Request(takePayment, handlers.Dedup(policy)), func(ctx context.Context, b *bus.Bus) {
		receipts := make(chan string)
		for range 3 {
			go func() {
				receipt, _ := bus.Invoke[string](ctx, b, Charge{Invoice: "A1", Cents: 500}, bus.Key("k"))
				receipts <- receipt
			}()
		}
		fmt.Printf("%q\n", []string{<-receipts, <-receipts, <-receipts})
	})
	// Output:
	// charging 500
	// ["receipt for A1" "receipt for A1" "receipt for A1"]
}

func ExampleDetach() {
	client, hangUp := context.WithCancel(context.Background())
	pay := func(ctx context.Context, c Charge) (string, error) {
		hangUp()
		fmt.Println("canceled:", ctx.Err() != nil)
		return "receipt for " + c.Invoice, ctx.Err()
	}
	// snippet:start detach
	handler := handlers.Request(pay, handlers.Dedup(dedup.Idempotent(dedup.Detach())), handlers.Timeout(time.Minute))
	// snippet:end
	withBus(handler, func(retry context.Context, b *bus.Bus) {
		_ = b.Execute(client, Charge{Invoice: "A1"}, bus.Key("k"))
		fmt.Println(bus.Invoke[string](retry, b, Charge{Invoice: "A1"}, bus.Key("k")))
	})
	// Output:
	// canceled: false
	// receipt for A1 <nil>
}

// withEngine runs use on a started engine, with a table of orders beside its claims.
func withEngine(use func(*sqlite.Store, *dedup.Engine)) {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "gulo-example-")
	defer os.RemoveAll(dir)
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "example.db")})
	if err != nil {
		log.Panic(err)
	}
	engine := dedup.NewEngine(store, dedup.EngineOptions{})
	_, err = store.DB().Exec(`CREATE TABLE orders (item TEXT)`)
	if err == nil {
		err = engine.Start(ctx)
	}
	if err == nil {
		use(store, engine)
	}
	err = errors.Join(err, engine.Stop(ctx), store.Close(ctx))
	if err != nil {
		log.Panic(err)
	}
}

// post sends one request, with the key "k" in a header, through a guard to route.
func post(engine *dedup.Engine, path string, policy dedup.Policy, header string, route http.HandlerFunc) {
	guard, err := httpdedup.Middleware(engine, "POST "+path, policy, httpdedup.Options{Anonymous: true})
	if err != nil {
		log.Panic(err)
	}
	request, response := httptest.NewRequest(http.MethodPost, path, nil), httptest.NewRecorder()
	request.Header.Set(header, "k")
	guard(route).ServeHTTP(response, request)
	fmt.Println(path, response.Code)
}

func created(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }

func ExampleHeader() {
	withEngine(func(_ *sqlite.Store, engine *dedup.Engine) {
		policy := dedup.Deduplicated(dedup.Header("Webhook-Id"))
		post(engine, "/hooks", policy, "Webhook-Id", created)
		post(engine, "/hooks", policy, "Webhook-Id", created)
	})
	// Output:
	// /hooks 201
	// /hooks 409
}

func ExampleScope() {
	withEngine(func(_ *sqlite.Store, engine *dedup.Engine) {
		post(engine, "/orders", dedup.Deduplicated(), dedup.DefaultHeader, created)

		// The route is renamed, and keeps the keys of its old name.
		// snippet:start scope
		policy := dedup.Deduplicated(dedup.Scope("POST /orders"))
		// snippet:end
		post(engine, "/v2/orders", policy, dedup.DefaultHeader, created)
	})
	// Output:
	// /orders 201
	// /v2/orders 409
}

func ExampleSealedByRoute() {
	withEngine(func(store *sqlite.Store, engine *dedup.Engine) {
		db := store.DB()
		// snippet:start seal
		policy := dedup.Idempotent(dedup.SealedByRoute())

		placeOrder := func(ctx context.Context, item string) error {
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			defer tx.Rollback()
			_, err = tx.ExecContext(ctx, `INSERT INTO orders VALUES (?)`, item)
			if err != nil {
				return err
			}
			err = store.Seal(ctx, tx) // ctx is the request's
			if err != nil {
				return err
			}
			return tx.Commit()
		}
		// snippet:end

		// The route fails after its commit, and still no retry runs.
		for range 2 {
			post(engine, "/orders", policy, dedup.DefaultHeader, func(w http.ResponseWriter, r *http.Request) {
				fmt.Println("placing an order:", placeOrder(r.Context(), "tea"))
				w.WriteHeader(http.StatusBadGateway)
			})
		}
	})
	// Output:
	// placing an order: <nil>
	// /orders 502
	// /orders 409
}

func ExampleRelease() {
	busy := func(context.Context, Charge) error {
		fmt.Println("asking the provider")
		return dedup.Release(errors.New("the provider is busy, and has charged nothing"))
	}
	withBus(handlers.Command(busy, handlers.Dedup(dedup.Deduplicated(dedup.AtMostOnce()))), func(ctx context.Context, b *bus.Bus) {
		_ = b.Execute(ctx, Charge{}, bus.Key("k"))
		_ = b.Execute(ctx, Charge{}, bus.Key("k"))
	})
	// Output:
	// asking the provider
	// asking the provider
}
