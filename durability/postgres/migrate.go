package postgres

import (
	"context"
	"embed"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/migration"
)

// A migration after the first only adds, so that earlier builds can run beside
// it. Its file holds either ordinary statements, which run in one transaction, or
// nothing but statements of the form "CREATE INDEX CONCURRENTLY name ON ...;".
//
//go:embed migrations
var migrationFiles embed.FS

var migrations = migration.MustLoad(migrationFiles)

// Migrations lists every migration of this build, and whether the database has
// it. It changes nothing, and fails if the schema says that this build is too old for it.
func (s *Store) Migrations(ctx context.Context) ([]durability.Migration, error) {
	return migrations.List(func(part durability.Part) (int, error) { return s.version(ctx, part) })
}

// PrepareEnvelopes creates or migrates all but the claims' tables. A bus calls it as it starts.
//
// Tables of an earlier release are enough for it to succeed. It leaves them as
// they are if it may not change them, and a migration that takes more than 10
// seconds goes on in the background. [Store.Migrate] insists instead.
func (s *Store) PrepareEnvelopes(ctx context.Context) error {
	return s.prepare(ctx, durability.Envelopes)
}

// PrepareClaims is [Store.PrepareEnvelopes] for the claims' tables. A bus with deduplication calls it as it starts.
func (s *Store) PrepareClaims(ctx context.Context) error { return s.prepare(ctx, durability.Claims) }

// Migrate brings a part up to this build's version, however long that takes. It is
// safe while instances of any release run. It fails if something is pending and
// the store may not apply it.
func (s *Store) Migrate(ctx context.Context, part durability.Part) error {
	_, err := migration.Select([]durability.Part{part})
	if err != nil {
		return err
	}
	return s.migrateTo(ctx, part, migrations.Latest(part))
}

// prepare only reads a schema that is up to date, so that takes no right to change it.
func (s *Store) prepare(ctx context.Context, part durability.Part) error {
	err := s.migrateTo(ctx, part, migration.First)
	if err != nil || s.options.DisableMigrations || s.migrated(part, migrations.Latest(part)) {
		return err
	}
	return s.upgradeAtStart(ctx, part)
}

// migrated reports, without a query, whether the part had that version when the store last looked.
func (s *Store) migrated(part durability.Part, version int) bool {
	return s.versions.Has(part, version)
}

// needMigration wraps durability.ErrNeedsMigration unless the part has that version. It queries only until it has.
func (s *Store) needMigration(ctx context.Context, part durability.Part, version int) error {
	if s.migrated(part, version) {
		return nil
	}
	applied, err := s.version(ctx, part)
	if err == nil && applied < version {
		return migration.Missing(part, string(s.schema), applied, version)
	}
	return err
}

// version reads the version that a part is at.
func (s *Store) version(ctx context.Context, part durability.Part) (int, error) {
	applied, err := s.versionThrough(part, func(sql string, args []any, into ...any) error {
		t := s.newRoundTrip(forOperators)
		t.add(sql, args...).QueryRow(func(row pgx.Row) error { return row.Scan(into...) })
		return t.commit(ctx)
	})
	if err == nil {
		s.versions.Set(part, applied)
	}
	return applied, err
}

// rowReader runs a query's template, and scans its one row.
type rowReader func(template string, args []any, into ...any) error

// versionThrough takes a table of later migrations that the role may not read
// for absent, since the role then lacks the rights to those migrations' tables too.
func (s *Store) versionThrough(part durability.Part, read rowReader) (int, error) {
	var (
		hasBase, hasLater bool
		recorded          migration.Recorded
	)
	err := read(`SELECT to_regclass($1) IS NOT NULL, coalesce(has_table_privilege(to_regclass($2), 'SELECT'), false)`,
		[]any{s.sql(baseTable(part)), s.sql(laterTable(part))}, &hasBase, &hasLater)
	if err == nil && hasBase {
		err = read(`SELECT coalesce(max(version_id), 0) FROM `+baseTable(part), nil, &recorded.Base)
	}
	if err == nil && hasLater {
		err = read(`SELECT coalesce(max(version), 0), coalesce(max(oldest_format), 0) FROM `+laterTable(part), nil, &recorded.Later, &recorded.OldestFormat)
	}
	if err != nil {
		return 0, fmt.Errorf("read the version of the %s schema in %q: %w", part, s.schema, err)
	}
	return migrations.Applied(part, string(s.schema), recorded)
}
