package gulonats

import (
	"slices"

	"github.com/nats-io/nats.go"
	"go.uber.org/fx"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
)

// Module gives the application's bus a *Transport with the endpoints of every
// [Endpoints]. If options name no server, it uses the container's *nats.Conn, or else natsserver.Module's server.
// With none of these, the application fails to start.
func Module(options Options) fx.Option {
	return fx.Options(
		fx.Supply(options),
		fx.Provide(provide),
		// As a dependency of the handlers, the connection or server starts before the bus and stops after it.
		handlers.Provide(func(*Transport) handlers.Set { return nil }),
		fx.Invoke(func(*Transport) {}),
	)
}

// Endpoints adds endpoints to [Module]'s transport. Any number of modules may do so.
// Without Module, the application fails to start.
func Endpoints(endpoints ...Endpoint) fx.Option {
	return fx.Options(
		fx.Provide(fx.Annotated{Group: "gulo.nats.endpoints", Target: func() []Endpoint { return endpoints }}),
		fx.Invoke(func(*Transport) {}), // without Module, they would be ignored
	)
}

type provided struct {
	fx.In
	Conn      *nats.Conn                 `optional:"true"`
	InProcess nats.InProcessConnProvider `optional:"true"`
	Endpoints [][]Endpoint               `group:"gulo.nats.endpoints"`
}

func provide(b *bus.Bus, options Options, found provided) *Transport {
	if options.URL == "" && options.Conn == nil && options.InProcess == nil {
		options.Conn = found.Conn
		if found.Conn == nil {
			options.InProcess = found.InProcess
		}
	}
	return New(b, options, slices.Concat(found.Endpoints...)...)
}
