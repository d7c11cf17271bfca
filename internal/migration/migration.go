// Package migration is what the SQL stores' schemas have in common: two parts,
// each with versions numbered from 1 without gaps.
//
// The first release refuses any version above 1 in a part's version table. So
// that table stays at 1, and later versions are recorded in a table of their own.
package migration

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gulobus/gulo/durability"
)

// First is the version that creates a part. A store works on it, without the features that later ones bring.
const First = 1

// Step is the SQL that takes a part to a version.
type Step struct {
	Version int
	SQL     string
}

// Set is one store's migrations, in files named as "migrations/claims/00001_claims.sql".
type Set struct{ steps map[durability.Part][]Step }

// MustLoad reads embedded files. It panics if a part's are not numbered from 1 without gaps.
func MustLoad(files fs.FS) Set {
	set := Set{steps: map[durability.Part][]Step{}}
	for _, part := range allParts() {
		names, _ := fs.Glob(files, "migrations/"+string(part)+"/*.sql") // the pattern is valid
		for i, name := range names {
			if !strings.HasPrefix(path.Base(name), fmt.Sprintf("%05d_", i+1)) {
				panic(fmt.Sprintf("migration %s should have the number %d", name, i+1))
			}
			text, _ := fs.ReadFile(files, name) // it is embedded
			set.steps[part] = append(set.steps[part], Step{Version: i + 1, SQL: string(text)})
		}
	}
	return set
}

// Steps returns a part's steps in order.
func (s Set) Steps(part durability.Part) []Step { return s.steps[part] }

// Latest returns the last version of a part that this build knows.
func (s Set) Latest(part durability.Part) int { return len(s.steps[part]) }

func allParts() []durability.Part { return []durability.Part{durability.Envelopes, durability.Claims} }

// Select returns the given parts in their order, or all if none is given.
func Select(parts []durability.Part) ([]durability.Part, error) {
	all := allParts()
	for _, part := range parts {
		if !slices.Contains(all, part) {
			return nil, fmt.Errorf("the schema has no part %q: its parts are %q and %q", part, all[0], all[1])
		}
	}
	return slices.DeleteFunc(all, func(part durability.Part) bool { return len(parts) > 0 && !slices.Contains(parts, part) }), nil
}

// Recorded is what a database says about one part.
type Recorded struct {
	// Base is the highest version in the first release's table, and Later in the table of later migrations.
	Base, Later int
	// OldestFormat is the least that a build's latest version must be, for it to run on this schema.
	OldestFormat int
}

// Applied returns the version that a part is at, and refuses a schema that says
// this build cannot run on it. where names the database.
func (s Set) Applied(part durability.Part, where string, recorded Recorded) (int, error) {
	applied := max(recorded.Base, recorded.Later)
	if recorded.Base > First || recorded.OldestFormat > s.Latest(part) {
		return 0, fmt.Errorf("the %s schema in %q is at version %d, which is newer than this build's version %d, and cannot be shared with it: upgrade Gulo",
			part, where, applied, s.Latest(part))
	}
	if recorded.Base < First {
		return 0, nil
	}
	return applied, nil
}

// Disabled is the error of a store that must migrate, and may not.
func (s Set) Disabled(part durability.Part, where string, applied int) error {
	return fmt.Errorf("the %s schema in %q is at version %d, this build needs version %d, and DisableMigrations is set: "+
		"apply the store's MigrationSQL, or run gulo migrate up", part, where, applied, s.Latest(part))
}

// Missing is the error of a feature that needs a later version than the one applied. It wraps durability.ErrNeedsMigration.
func Missing(part durability.Part, where string, applied, needed int) error {
	return fmt.Errorf("%w: the %s schema in %q is at version %d, and version %d is needed: apply the store's MigrationSQL, or run gulo migrate up",
		durability.ErrNeedsMigration, part, where, applied, needed)
}

// List returns every step, given the way to read a part's applied version.
func (s Set) List(version func(durability.Part) (int, error)) (migrations []durability.Migration, err error) {
	for _, part := range allParts() {
		applied, err := version(part)
		if err != nil {
			return nil, err
		}
		for _, step := range s.Steps(part) {
			migrations = append(migrations, durability.Migration{Part: part, Version: int64(step.Version), Applied: step.Version <= applied})
		}
	}
	return migrations, nil
}

// Versions remembers the version of each part that a store read last. The zero value has read none.
type Versions struct{ envelopes, claims atomic.Int64 }

func (v *Versions) of(part durability.Part) *atomic.Int64 {
	if part == durability.Claims {
		return &v.claims
	}
	return &v.envelopes
}

// Set remembers a part's version.
func (v *Versions) Set(part durability.Part, version int) { v.of(part).Store(int64(version)) }

// Has reports whether the part was at that version or a later one.
func (v *Versions) Has(part durability.Part, version int) bool {
	return v.of(part).Load() >= int64(version)
}
