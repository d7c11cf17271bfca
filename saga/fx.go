package saga

import (
	"go.uber.org/fx"

	"github.com/gulobus/gulo/handlers"
)

// Provide adds a saga to an fx application's bus, and provides its *Saga[S] for
// [Saga.Load]. D is what its steps need from the container, as for handlers.Provide.
func Provide[D, S any](declare func(D) *Saga[S]) fx.Option {
	return fx.Options(fx.Provide(declare), handlers.Provide((*Saga[S]).Handlers))
}
