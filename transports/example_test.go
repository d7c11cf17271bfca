package transports_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports"
)

type Greet struct{ Name string }

func (Greet) MessageName() string { return "greet" }

// inProcess has no wire to open.
type inProcess struct{}

func (inProcess) Name() string                 { return "in-process" }
func (inProcess) Start(context.Context) error  { return nil }
func (inProcess) Stop(context.Context) error   { return nil }
func (inProcess) Health(context.Context) error { return nil }

func Example() {
	ctx, b := context.Background(), bus.New(bus.Options{})
	b.Register(handlers.Request(func(_ context.Context, g Greet) (string, error) { return "hello, " + g.Name, nil }))
	route := transports.Forward[Greet, string](transports.Attach(b, inProcess{}, transports.Options{}), "greet", dedup.Off())
	if err := b.Start(ctx); err != nil {
		log.Panic(err)
	}
	defer func() { _ = b.Stop(ctx) }()

	for _, body := range []string{`{"name": "world"}`, `{"name":`} {
		result, err := route.Serve(ctx, transports.Call[Greet]{Decode: func() (msg Greet, err error) {
			err = json.Unmarshal([]byte(body), &msg)
			return msg, err
		}})
		if err != nil {
			fmt.Println(message.Public(err).Text)
		} else {
			fmt.Println(result.Reply)
		}
	}
	// Output:
	// hello, world
	// the message cannot be read: unexpected end of JSON input
}
