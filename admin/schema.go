package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
)

// migratable is a store with a schema. Its Migrations writes nothing, and fails
// if the schema says that this build is too old for it.
type migratable interface {
	Migrations(ctx context.Context) ([]durability.Migration, error)
}

// upgradable is a store that can be told to apply every migration, or fail.
type upgradable interface {
	Migrate(ctx context.Context, part durability.Part) error
}

// Migrations lists the steps of each part, from the store that keeps that part.
// Redis has none.
func (a *Admin) Migrations(ctx context.Context) ([]durability.Migration, error) {
	envelopes, err := migrationsOf(ctx, a.store, durability.Envelopes)
	if err != nil {
		return nil, err
	}
	claims, err := migrationsOf(ctx, a.claims, durability.Claims)
	if err != nil {
		return nil, err
	}
	return append(envelopes, claims...), nil
}

// Migrate creates or upgrades the tables of the given parts, or else of all that
// the stores keep. It is safe while instances run.
func (a *Admin) Migrate(ctx context.Context, parts ...durability.Part) error {
	switch {
	case len(parts) > 0:
	case a.store == nil:
		parts = []durability.Part{durability.Claims}
	default:
		parts = []durability.Part{durability.Envelopes, durability.Claims}
	}
	for _, part := range parts {
		if err := a.migrate(ctx, part); err != nil {
			return fmt.Errorf("migrate %s: %w", part, err)
		}
	}
	return nil
}

func (a *Admin) migrate(ctx context.Context, part durability.Part) error {
	switch {
	case part == durability.Claims:
		return migrateWhole(ctx, a.claims, part, a.claims.PrepareClaims)
	case part != durability.Envelopes:
		return errors.New("there is no such part")
	case a.store == nil:
		return a.needEnvelopes(ctx)
	default:
		return migrateWhole(ctx, a.store, part, a.store.PrepareEnvelopes)
	}
}

// migrateWhole goes further than a start, which makes do with an earlier release's tables.
func migrateWhole(ctx context.Context, store dedup.Store, part durability.Part, prepare func(context.Context) error) error {
	err := prepare(ctx)
	if schema, ok := ability.Find[upgradable](store); ok && err == nil {
		return schema.Migrate(ctx, part)
	}
	return err
}

func migrationsOf(ctx context.Context, store dedup.Store, part durability.Part) ([]durability.Migration, error) {
	schema, ok := ability.Find[migratable](store)
	if !ok {
		return nil, nil
	}
	steps, err := schema.Migrations(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(steps, func(step durability.Migration) bool { return step.Part != part }), nil
}

// needPart returns absent if the part's tables are missing. Those of an earlier release will do.
func needPart(ctx context.Context, store dedup.Store, part durability.Part, absent error) error {
	steps, err := migrationsOf(ctx, store, part)
	if err == nil && len(steps) > 0 && !steps[0].Applied {
		return absent
	}
	return err
}
