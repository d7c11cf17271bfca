package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
)

type migrateCommand struct {
	Up     migrateUp     `cmd:"" help:"Apply the migrations that are pending. This alone may create a SQLite file."`
	Status migrateStatus `cmd:"" help:"List the migrations, and whether each is applied."`
	SQL    migrateSQL    `cmd:"" name:"sql" help:"Print the SQL that creates or upgrades the tables, without connecting."`
}

type parts struct {
	Parts []durability.Part `name:"part" enum:"envelopes,claims" placeholder:"PART" help:"Only this part: envelopes or claims."`
}

type migrateUp struct{ parts }

func (c migrateUp) Run(ctx context.Context, named *stores, term *terminal) error {
	a, err := named.open(ctx, mayCreate)
	if err != nil {
		return err
	}
	_, stop := term.progress("Migrating", 0)
	err = a.Migrate(ctx, c.Parts...)
	stop()
	if err != nil {
		return err
	}
	return migrateStatus{}.Run(ctx, a, term)
}

type migrateStatus struct{}

func (migrateStatus) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	steps, err := a.Migrations(ctx)
	if err != nil {
		return err
	}
	return term.print(append([]durability.Migration{}, steps...), func(p *page) {
		if len(steps) == 0 {
			p.line("This store has no tables to migrate.")
			return
		}
		p.table(slices.Insert(each(steps, func(step durability.Migration) []string {
			state := "pending"
			if step.Applied {
				state = "applied"
			}
			return []string{string(step.Part), fmt.Sprint(step.Version), state}
		}), 0, []string{"PART", "VERSION", "STATE"}))
	})
}

type migrateSQL struct {
	parts
	Dialect string `enum:",postgres,sqlite" default:"" placeholder:"NAME" help:"postgres or sqlite. The default is that of --database."`
}

func (c migrateSQL) Run(named *stores, term *terminal) (err error) {
	dialect := map[string]kind{"postgres": kindPostgres, "sqlite": kindSQLite}[c.Dialect]
	if dialect == "" && named.Database != "" {
		dialect, err = kindOf(named.Database)
		if err != nil {
			return err
		}
	}
	var script string
	switch dialect {
	case kindPostgres:
		script, err = postgres.MigrationSQL(named.Schema, c.Parts...)
	case kindSQLite:
		script, err = sqlite.MigrationSQL(c.Parts...)
	default:
		err = usage("name a SQL store with --database, or pass --dialect")
	}
	if err != nil {
		return err
	}
	if term.json {
		return term.print(map[string]string{"sql": script}, nil)
	}
	_, err = io.WriteString(term.out, script) // it is Gulo's own text, and must stay exact
	return err
}
