package sqlite

import (
	"go.uber.org/fx"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/fxhook"
)

// Module provides a *Store, also as the bus's durability.Store, and closes it
// when the application stops. To fill in options from the container, decorate them.
func Module(options Options) fx.Option {
	return fx.Options(fx.Supply(options), fx.Provide(provide))
}

func provide(options Options, lifecycle fx.Lifecycle) (*Store, durability.Store, error) {
	store, err := Open(options)
	if err != nil {
		return nil, nil, err
	}
	fxhook.Append(lifecycle, nil, store.Close)
	return store, store, nil
}
