//go:build !released

package main

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
)

const build = "main"

func seal(ctx context.Context, store durability.Store, tx *sql.Tx) error {
	switch store := store.(type) {
	case *postgres.Store:
		return store.SQLSeal(ctx, tx)
	case *sqlite.Store:
		return store.Seal(ctx, tx)
	}
	return fmt.Errorf("a %T cannot seal", store)
}
