package natsserver

import (
	"github.com/nats-io/nats.go"
	"go.uber.org/fx"
)

// Module provides a *Server that starts and stops with the application.
// gulonats.Module connects to it, unless its options name another server.
func Module(options Options) fx.Option {
	return fx.Options(fx.Supply(options), fx.Provide(provide), fx.Invoke(func(*Server) {}))
}

func provide(options Options, lifecycle fx.Lifecycle) (*Server, nats.InProcessConnProvider) {
	s := New(options)
	lifecycle.Append(fx.Hook{OnStart: s.Start, OnStop: s.Stop})
	return s, s
}
