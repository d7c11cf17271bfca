package admin

import (
	"go.uber.org/fx"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
)

// Module provides an *Admin. Unless options name them, its stores are the
// container's durability.Store and dedup.Store.
func Module(options Options) fx.Option {
	return fx.Options(fx.Supply(options), fx.Provide(provide))
}

type stores struct {
	fx.In
	Store      durability.Store `optional:"true"`
	ClaimStore dedup.Store      `optional:"true"`
}

func provide(options Options, found stores) (*Admin, error) {
	if options.Store == nil {
		options.Store = found.Store
	}
	if options.ClaimStore == nil {
		options.ClaimStore = found.ClaimStore
	}
	return New(options)
}
