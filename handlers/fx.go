package handlers

import "go.uber.org/fx"

// Provide adds handlers to an fx application's bus. D is what they need from
// the container: one type, or a struct that embeds fx.In for several. It may
// depend on *bus.Bus.
func Provide[D any](handlers func(D) Set) fx.Option {
	return fx.Provide(fx.Annotated{Group: "gulo.handlers", Target: handlers})
}

// Supply adds handlers that need nothing from the container.
func Supply(handlers ...Handler) fx.Option {
	return fx.Provide(fx.Annotated{Group: "gulo.handlers", Target: func() Set { return handlers }})
}
