package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
)

// migratable is a store with a schema. Its Migrations writes nothing, and fails
// if the schema is newer than this build.
type migratable interface {
	Migrations(ctx context.Context) ([]durability.Migration, error)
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
	if len(parts) == 0 {
		if parts = []durability.Part{durability.Claims}; a.store != nil {
			parts = []durability.Part{durability.Envelopes, durability.Claims}
		}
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
		return a.claims.PrepareClaims(ctx)
	case part != durability.Envelopes:
		return errors.New("there is no such part")
	case a.store == nil:
		return a.needEnvelopes(ctx)
	default:
		return a.store.PrepareEnvelopes(ctx)
	}
}

func migrationsOf(ctx context.Context, store dedup.Store, part durability.Part) ([]durability.Migration, error) {
	schema, ok := store.(migratable)
	if !ok {
		return nil, nil
	}
	steps, err := schema.Migrations(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(steps, func(step durability.Migration) bool { return step.Part != part }), nil
}

// needPart returns absent if none of the part's steps is applied, and another error if only some are.
func needPart(ctx context.Context, store dedup.Store, part durability.Part, absent error) error {
	steps, err := migrationsOf(ctx, store, part)
	if err != nil {
		return err
	}
	pending := 0
	for _, step := range steps {
		if !step.Applied {
			pending++
		}
	}
	switch pending {
	case 0:
		return nil
	case len(steps):
		return absent
	default:
		return fmt.Errorf("the %s tables lack %d of this build's migrations: run gulo migrate up, or use the service's version of Gulo", part, pending)
	}
}
