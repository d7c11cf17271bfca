//go:build released

package main

import (
	"context"
	"database/sql"
	"errors"

	"github.com/gulobus/gulo/durability"
)

const build = "released"

func seal(context.Context, durability.Store, *sql.Tx) error { return errors.ErrUnsupported }
