package gulohttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	gulohttp "github.com/gulobus/gulo/transports/http"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

type Pay struct {
	Cents int64 `json:"cents" minimum:"1"`
}

func (Pay) MessageName() string { return "payments.pay" }

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// withServer runs use against one endpoint, on a temporary SQLite file.
func withServer(endpoint gulohttp.Endpoint, use func(b *bus.Bus, url string)) {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "gulo-example-")
	defer os.RemoveAll(dir)
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "example.db")})
	check(err)
	b := bus.New(bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}})
	b.Register(handlers.Request(func(_ context.Context, p Pay) (string, error) { return fmt.Sprint("paid ", p.Cents), nil }))
	server := gulohttp.NewServer(b, gulohttp.Options{Addr: "127.0.0.1:0", Anonymous: true})
	server.Register(endpoint)
	check(b.Start(ctx))
	use(b, "http://"+server.Addr().String())
	check(errors.Join(b.Stop(ctx), store.Close(ctx)))
}

func post(url, contentType, body string) {
	// snippet:start client
	client := &http.Client{Transport: httpdedup.Retrier{
		Guarded: func(r *http.Request) bool { return r.Method == http.MethodPost },
	}}
	// snippet:end
	request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	check(err)
	request.Header, request.Close = http.Header{"Content-Type": {contentType}, "Idempotency-Key": {"k"}}, true
	response, err := client.Do(request)
	check(err)
	defer response.Body.Close()
	fmt.Print(response.StatusCode, " replayed=", httpdedup.Replayed(response), " ")
	if problem := httpdedup.Problem(response); problem != nil {
		fmt.Println(problem)
	} else if response.StatusCode != http.StatusAccepted {
		_, _ = io.Copy(os.Stdout, response.Body)
	}
}

func ExamplePost() {
	withServer(gulohttp.Post[Pay, string]("/payments", gulohttp.Dedup(dedup.Idempotent()), gulohttp.Status(http.StatusCreated)), func(_ *bus.Bus, url string) {
		for _, body := range []string{`{"cents": 500}`, `{ "cents":500 }`, `{"cents": 0}`} {
			post(url+"/payments", "application/json", body)
		}
	})
	// Output:
	// 201 replayed=false "paid 500"
	// 201 replayed=true "paid 500"
	// 400 replayed=false the request is not valid: body.cents: expected number >= 1
}

func ExampleBind() {
	// snippet:start form
	type payForm struct {
		RawBody huma.MultipartFormFiles[struct {
			Cents   int64         `form:"cents" required:"true"`
			Invoice huma.FormFile `form:"invoice" required:"false"`
		}]
	}
	endpoint := gulohttp.Post[Pay, string]("/payments", gulohttp.Bind(func(_ context.Context, in payForm) (Pay, error) {
		return Pay{Cents: in.RawBody.Data().Cents}, nil
	}))
	// snippet:end
	withServer(endpoint, func(_ *bus.Bus, url string) { post(url+"/payments", "application/x-www-form-urlencoded", "cents=500") })
	// Output: 200 replayed=false "paid 500"
}

func ExampleEnqueue() {
	withServer(gulohttp.Enqueue[Pay]("/payments", gulohttp.Dedup(dedup.Deduplicated())), func(b *bus.Bus, url string) {
		post(url+"/payments", "application/json", `{"cents": 500}`)
		for _, operation := range b.Manifest().Operations {
			if operation.Policy != nil {
				fmt.Println(operation.Name, operation.Policy.Window, operation.Guarantee)
			}
		}
	})
	// Output: 202 replayed=false POST /payments 24h0m0s exactly-once
}

func Example_middleware() {
	withServer(gulohttp.Post[Pay, string]("/payments"), func(b *bus.Bus, _ string) {
		guard, err := httpdedup.Middleware(b.Engine(), "POST /legacy", dedup.Deduplicated(), httpdedup.Options{})
		check(err)
		own := httptest.NewServer(guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "done") })))
		defer own.Close()
		post(own.URL+"/legacy", "text/plain", "")
		post(own.URL+"/legacy", "text/plain", "")
	})
	// Output:
	// 200 replayed=false done
	// 409 replayed=false a request with this key has already taken effect
}
