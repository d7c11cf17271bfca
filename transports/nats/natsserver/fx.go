package natsserver

import (
	"github.com/nats-io/nats.go"
	"go.uber.org/fx"

	"github.com/gulobus/gulo/internal/fxhook"
)

// Module provides a *Server that starts and stops with the application.
// gulonats.Module connects to it, unless its options name another server.
func Module(options Options) fx.Option {
	return fx.Options(fx.Supply(options), fx.Provide(provide), fx.Invoke(func(*Server) {}))
}

func provide(options Options, lifecycle fx.Lifecycle) (*Server, nats.InProcessConnProvider) {
	s := New(options)
	fxhook.Append(lifecycle, s.Start, s.Stop)
	return s, s
}
