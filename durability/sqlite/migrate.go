package sqlite

import (
	"context"
	"embed"
	"fmt"
	"strings"

	codes "modernc.org/sqlite/lib"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/migration"
)

// A migration after the first only adds, so that earlier builds can run beside it.
// SQLite's scripts cannot branch, so each statement must be harmless the second
// time: create with IF NOT EXISTS, and add a table where you would add a column.
//
//go:embed migrations
var migrationFiles embed.FS

var migrations = migration.MustLoad(migrationFiles)

// baseTable records a part's first version, in the form that the first release reads.
func baseTable(part durability.Part) string { return "gulo_" + string(part) + "_version" }

// laterTable records the versions after the first.
func laterTable(part durability.Part) string { return "gulo_" + string(part) + "_migrations" }

func createVersionTables(part durability.Part) string {
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %[1]s (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    version_id INTEGER NOT NULL,
    is_applied INTEGER NOT NULL,
    tstamp     TIMESTAMP DEFAULT (datetime('now'))
);
INSERT INTO %[1]s (version_id, is_applied) SELECT 0, 1 WHERE NOT EXISTS (SELECT 1 FROM %[1]s);

CREATE TABLE IF NOT EXISTS %[2]s (
    version       INTEGER PRIMARY KEY,
    oldest_format INTEGER NOT NULL, -- a build whose latest version is below this must not run here
    applied_at    TEXT    NOT NULL DEFAULT (datetime('now'))
) STRICT;
`, baseTable(part), laterTable(part))
}

func recordStep(part durability.Part, step migration.Step) string {
	if step.Version == migration.First {
		return fmt.Sprintf("INSERT INTO %[1]s (version_id, is_applied) SELECT %[2]d, 1 WHERE NOT EXISTS (SELECT 1 FROM %[1]s WHERE version_id = %[2]d);\n",
			baseTable(part), step.Version)
	}
	return fmt.Sprintf("INSERT OR IGNORE INTO %s (version, oldest_format) VALUES (%d, %d);\n", laterTable(part), step.Version, migration.First)
}

func migrationScript(part durability.Part, steps []migration.Step) string {
	var script strings.Builder
	script.WriteString(createVersionTables(part))
	for _, step := range steps {
		fmt.Fprintf(&script, "\n-- %s, version %d\n%s\n%s\n", part, step.Version, step.SQL, recordStep(part, step))
	}
	return script.String()
}

// MigrationSQL returns a script that brings the given parts of the schema, or else
// both, up to this build's version. Apply it with your own tool where
// Options.DisableMigrations is set. It suits an empty database and that of any
// earlier release, and can be applied twice.
func MigrationSQL(parts ...durability.Part) (string, error) {
	parts, err := migration.Select(parts)
	if err != nil {
		return "", err
	}
	var script strings.Builder
	for _, part := range parts {
		script.WriteString(migrationScript(part, migrations.Steps(part)))
	}
	return script.String(), nil
}

// Migrations lists every migration of this build, and whether the file has it.
// It changes nothing, and fails if the schema says that this build is too old for it.
func (s *Store) Migrations(ctx context.Context) ([]durability.Migration, error) {
	return migrations.List(func(part durability.Part) (int, error) { return s.version(ctx, part) })
}

// PrepareEnvelopes creates or migrates all but the claims' table. A bus calls it
// as it starts. Tables of an earlier release are enough for it to succeed, if it
// may not change them. [Store.Migrate] insists instead.
func (s *Store) PrepareEnvelopes(ctx context.Context) error {
	return s.prepare(ctx, durability.Envelopes)
}

// PrepareClaims is [Store.PrepareEnvelopes] for the claims' table. A bus with deduplication calls it as it starts.
func (s *Store) PrepareClaims(ctx context.Context) error { return s.prepare(ctx, durability.Claims) }

// Migrate brings a part up to this build's version. It is safe while instances of
// any release run, though their writes wait for each step. It fails if something
// is pending and the store may not apply it.
func (s *Store) Migrate(ctx context.Context, part durability.Part) error {
	_, err := migration.Select([]durability.Part{part})
	if err != nil {
		return err
	}
	return s.migrateTo(ctx, part, migrations.Latest(part))
}

func (s *Store) prepare(ctx context.Context, part durability.Part) error {
	if s.options.DisableMigrations {
		return s.migrateTo(ctx, part, migration.First)
	}
	err := s.migrateTo(ctx, part, migrations.Latest(part))
	if codeOf(err) == codes.SQLITE_READONLY && s.migrated(part, migration.First) {
		return nil
	}
	return err
}

// migrateTo returns once the part has at least that version, whoever applied it.
// The loser of a race applies a step again, which changes nothing.
func (s *Store) migrateTo(ctx context.Context, part durability.Part, target int) error {
	for {
		applied, err := s.version(ctx, part)
		switch {
		case err != nil || applied >= target:
			return err
		case s.options.DisableMigrations:
			return migrations.Disabled(part, s.options.Path, applied)
		}
		steps := migrations.Steps(part)[applied:]
		if applied >= migration.First { // the tables are in use, so other writers get a turn between steps
			steps = steps[:1]
		}
		err = s.writer.write(ctx, func(w session) error {
			_, err := w.tx.ExecContext(context.WithoutCancel(ctx), migrationScript(part, steps))
			return err
		})
		if err != nil {
			return fmt.Errorf("migrate the %s schema in %q: %w", part, s.options.Path, err)
		}
	}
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
		return migration.Missing(part, s.options.Path, applied, version)
	}
	return err
}

// version reads the version that a part is at.
func (s *Store) version(ctx context.Context, part durability.Part) (int, error) {
	var recorded migration.Recorded
	err := s.readIfPresent(ctx, baseTable(part), `coalesce(max(version_id), 0)`, &recorded.Base)
	if err == nil {
		err = s.readIfPresent(ctx, laterTable(part), `coalesce(max(version), 0), coalesce(max(oldest_format), 0)`, &recorded.Later, &recorded.OldestFormat)
	}
	if err != nil {
		return 0, fmt.Errorf("read the version of the %s schema in %q: %w", part, s.options.Path, err)
	}
	applied, err := migrations.Applied(part, s.options.Path, recorded)
	if err == nil {
		s.versions.Set(part, applied)
	}
	return applied, err
}

func (s *Store) readIfPresent(ctx context.Context, table, columns string, into ...any) error {
	present, err := s.reader.exists(ctx, `SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ?`, table)
	if !present {
		return err
	}
	return s.reader.row(ctx, `SELECT `+columns+` FROM `+table, nil, into...)
}
