package gulogrpc

import (
	"go.uber.org/fx"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/port"
)

// Module provides a *Server on the application's bus. To fill in options from
// the container, decorate them: fx.Decorate(func(gulogrpc.Options, *Users) gulogrpc.Options {...}).
func Module(options Options) fx.Option {
	return fx.Options(fx.Supply(options), fx.Provide(NewServer), fx.Invoke(drainFirst))
}

// Services adds services that need nothing from the container.
func Services(services ...Service) fx.Option {
	return fx.Invoke(func(s *Server) { s.Register(services...) })
}

// Provide adds a service. D is what it needs from the container: one type, or a struct that embeds fx.In for several.
func Provide[D any](service func(D) Service) fx.Option {
	return fx.Invoke(func(s *Server, needs D) { s.Register(service(needs)) }, drainFirst)
}

// Dedup puts a policy on an RPC or on a whole service, as [Server.Dedup] does.
func Dedup(name string, policy dedup.Policy) fx.Option {
	return fx.Invoke(func(s *Server) { s.Dedup(name, policy) })
}

// drainFirst lets calls finish before what has been constructed so far is stopped, even if the bus started earlier.
func drainFirst(s *Server, lifecycle fx.Lifecycle) {
	lifecycle.Append(fx.Hook{OnStop: port.Of(s.bus).Drain})
}
