package redis

import (
	"go.uber.org/fx"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/fxhook"
)

// Module provides a *Store, and the same store as the dedup.Store in which the
// bus keeps its claims. It closes the store after the bus has stopped. To use a
// client from the container, decorate the options:
// fx.Decorate(func(redis.Options, *goredis.Client) redis.Options {...}).
func Module(options Options) fx.Option {
	return fx.Options(fx.Supply(options), fx.Provide(provide))
}

func provide(options Options, lifecycle fx.Lifecycle) (*Store, dedup.Store, error) {
	store, err := Open(options)
	if err != nil {
		return nil, nil, err
	}
	fxhook.Append(lifecycle, nil, fx.StopHook(store.Close).OnStop)
	return store, store, nil
}
