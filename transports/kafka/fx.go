package gulokafka

import (
	"slices"

	"go.uber.org/fx"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
)

// Module gives the application's bus a *Transport with the endpoints of every [Endpoints].
func Module(options Options) fx.Option {
	return fx.Options(
		fx.Provide(fx.Annotate(func(b *bus.Bus, endpoints [][]Endpoint) *Transport {
			return New(b, options, slices.Concat(endpoints...)...)
		}, fx.ParamTags("", `group:"gulo.kafka.endpoints"`))),
		// As a dependency of the handlers, it is attached before the bus starts.
		handlers.Provide(func(*Transport) handlers.Set { return nil }),
		fx.Invoke(func(*Transport) {}),
	)
}

// Endpoints adds endpoints to [Module]'s transport. Any number of modules may do so.
// Without Module, the application fails to start.
func Endpoints(endpoints ...Endpoint) fx.Option {
	return fx.Options(
		fx.Provide(fx.Annotated{Group: "gulo.kafka.endpoints", Target: func() []Endpoint { return endpoints }}),
		fx.Invoke(func(*Transport) {}), // without Module, they would be ignored
	)
}
