package postgres

import (
	"go.uber.org/fx"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/fxhook"
)

// Module provides a *Store, also as the bus's durability.Store, and closes it
// when the application stops. To use a pool from the container, decorate the
// options: fx.Decorate(func(postgres.Options, *pgxpool.Pool) postgres.Options {...}).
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
