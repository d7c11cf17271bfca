package bus

import (
	"go.uber.org/fx"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/fxhook"
)

// Module provides a *Bus with the handlers of every handlers.Provide, and starts
// and stops it with the application. Unless options name them, its stores are
// the container's durability.Store and dedup.Store. To fill in options from the
// container, decorate them: fx.Decorate(func(bus.Options, *slog.Logger) bus.Options {...}).
func Module(options Options) fx.Option {
	return fx.Options(fx.Supply(options), fx.Provide(provide), fx.Invoke(bind))
}

type stores struct {
	fx.In
	Store      durability.Store `optional:"true"`
	ClaimStore dedup.Store      `optional:"true"`
}

func provide(options Options, found stores) *Bus {
	if options.Store == nil {
		options.Store = found.Store
	}
	if options.ClaimStore == nil {
		options.ClaimStore = found.ClaimStore
	}
	return New(options)
}

type provided struct {
	fx.In
	Sets []handlers.Set `group:"gulo.handlers"`
}

// bind comes apart from provide, so that handlers can depend on the bus. Its
// hook follows those of all that they depend on, which therefore start before
// the bus and stop after it.
func bind(b *Bus, found provided, lifecycle fx.Lifecycle) {
	for _, set := range found.Sets {
		b.Register(set...)
	}
	fxhook.Append(lifecycle, b.Start, b.Stop)
}
