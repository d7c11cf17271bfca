package gulohttp

import (
	"go.uber.org/fx"

	"github.com/gulobus/gulo/internal/port"
)

// Module provides a *Server on the application's bus. To fill in options from
// the container, decorate them: fx.Decorate(func(gulohttp.Options, *Users) gulohttp.Options {...}).
func Module(options Options) fx.Option {
	return fx.Options(fx.Supply(options), fx.Provide(NewServer), fx.Invoke(drainFirst))
}

// Endpoints adds endpoints that need nothing from the container.
func Endpoints(endpoints ...Endpoint) fx.Option {
	return fx.Invoke(func(s *Server) { s.Register(endpoints...) })
}

// Provide adds endpoints. D is what they need from the container: one type, or a struct that embeds fx.In for several.
func Provide[D any](endpoints func(D) []Endpoint) fx.Option {
	return fx.Invoke(func(s *Server, needs D) { s.Register(endpoints(needs)...) }, drainFirst)
}

// drainFirst lets requests finish before what has been constructed so far is stopped, even if the bus started earlier.
func drainFirst(s *Server, lifecycle fx.Lifecycle) {
	lifecycle.Append(fx.Hook{OnStop: port.Of(s.bus).Drain})
}
