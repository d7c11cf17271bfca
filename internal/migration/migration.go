// Package migration is what the SQL stores' schemas have in common: two parts,
// each with versions numbered from 1 without gaps.
package migration

import (
	"fmt"
	"io/fs"
	"slices"

	"github.com/gulobus/gulo/durability"
)

// Set is one store's migrations, in a directory for each part under "migrations".
type Set struct{ Files fs.FS }

// Directory returns where a part's files are.
func Directory(part durability.Part) string { return "migrations/" + string(part) }

// Steps returns the SQL of each version of a part.
func (s Set) Steps(part durability.Part) (steps []string) {
	names, _ := fs.Glob(s.Files, Directory(part)+"/*.sql") // the pattern is valid
	for _, name := range names {
		text, _ := fs.ReadFile(s.Files, name) // it is embedded
		steps = append(steps, string(text))
	}
	return steps
}

// Select returns the given parts in their order, or all if none is given.
func Select(parts []durability.Part) ([]durability.Part, error) {
	all := []durability.Part{durability.Envelopes, durability.Claims}
	for _, part := range parts {
		if !slices.Contains(all, part) {
			return nil, fmt.Errorf("the schema has no part %q: its parts are %q and %q", part, all[0], all[1])
		}
	}
	return slices.DeleteFunc(all, func(part durability.Part) bool { return len(parts) > 0 && !slices.Contains(parts, part) }), nil
}

// CheckKnown refuses a version that a later build has applied. where names the database.
func (s Set) CheckKnown(part durability.Part, where string, applied int) error {
	if latest := len(s.Steps(part)); applied > latest {
		return fmt.Errorf("the %s schema in %q is at version %d, which is newer than this build's version %d: upgrade Gulo", part, where, applied, latest)
	}
	return nil
}

// Disabled is the error of a store that must migrate, and may not.
func (s Set) Disabled(part durability.Part, where string, applied int) error {
	return fmt.Errorf("the %s schema in %q is at version %d, this build needs version %d, and DisableMigrations is set: "+
		"apply the store's MigrationSQL, or run gulo migrate up", part, where, applied, len(s.Steps(part)))
}

// List returns every step, given the way to read a part's applied version.
func (s Set) List(version func(durability.Part) (int, error)) (migrations []durability.Migration, err error) {
	parts, _ := Select(nil)
	for _, part := range parts {
		applied, err := version(part)
		if err != nil {
			return nil, err
		}
		for i := range s.Steps(part) {
			migrations = append(migrations, durability.Migration{Part: part, Version: int64(i + 1), Applied: i < applied})
		}
	}
	return migrations, nil
}
