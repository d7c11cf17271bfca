package sqlite

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"github.com/pressly/goose/v3"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/migration"
)

//go:embed migrations
var migrationFiles embed.FS

var migrations = migration.Set{Files: migrationFiles}

func versionTable(p durability.Part) string { return "gulo_" + string(p) + "_version" }

// versionTableSQL makes goose's table. Goose would too, but pauses for a second when it loses a race to do so.
func versionTableSQL(p durability.Part) string {
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %[1]s (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    version_id INTEGER NOT NULL,
    is_applied INTEGER NOT NULL,
    tstamp     TIMESTAMP DEFAULT (datetime('now'))
);
INSERT INTO %[1]s (version_id, is_applied) SELECT 0, 1 WHERE NOT EXISTS (SELECT 1 FROM %[1]s);
`, versionTable(p))
}

// MigrationSQL returns the statements that create the given parts of the schema,
// or else both, in a database that lacks them. Apply them with your own tool
// where Options.DisableMigrations is set.
func MigrationSQL(parts ...durability.Part) (string, error) {
	parts, err := migration.Select(parts)
	if err != nil {
		return "", err
	}
	var script strings.Builder
	for _, p := range parts {
		script.WriteString(versionTableSQL(p))
		for i, step := range migrations.Steps(p) {
			fmt.Fprintf(&script, "\n-- %s, version %d\n", p, i+1)
			for line := range strings.Lines(step) {
				if !strings.HasPrefix(line, "-- +goose") {
					script.WriteString(line)
				}
			}
			fmt.Fprintf(&script, "\nINSERT INTO %s (version_id, is_applied) VALUES (%d, 1);\n\n", versionTable(p), i+1)
		}
	}
	return script.String(), nil
}

// Migrations lists every migration of this build, and whether the file has it.
// It changes nothing, and fails if the file's schema is newer than this build.
func (s *Store) Migrations(ctx context.Context) ([]durability.Migration, error) {
	return migrations.List(func(p durability.Part) (int, error) { return s.version(ctx, p) })
}

// PrepareEnvelopes creates or migrates all but the claims' table. A bus calls it as it starts.
func (s *Store) PrepareEnvelopes(ctx context.Context) error {
	return s.prepare(ctx, durability.Envelopes)
}

// PrepareClaims creates or migrates the claims' table. A bus with deduplication calls it as it starts.
func (s *Store) PrepareClaims(ctx context.Context) error { return s.prepare(ctx, durability.Claims) }

func (s *Store) prepare(ctx context.Context, p durability.Part) error {
	latest := len(migrations.Steps(p))
	var failure error
	// Goose has no lock for SQLite. Each migration is one transaction, so the loser
	// of a race fails cleanly, and then finds that the version has moved on.
	for previous := -1; ; {
		applied, err := s.version(ctx, p)
		switch {
		case err != nil || applied == latest:
			return err
		case s.options.DisableMigrations:
			return migrations.Disabled(p, s.options.Path, applied)
		case applied == previous:
			return fmt.Errorf("migrate the %s schema in %q: %w", p, s.options.Path, failure)
		}
		previous, failure = applied, s.migrate(ctx, p)
	}
}

func (s *Store) migrate(ctx context.Context, p durability.Part) error {
	err := s.writer.write(ctx, func(w session) error {
		_, err := w.tx.ExecContext(ctx, versionTableSQL(p))
		return err
	})
	if err != nil {
		return err
	}
	files, err := fs.Sub(migrationFiles, migration.Directory(p))
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, s.db, files,
		goose.WithTableName(versionTable(p)), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

// version returns the latest applied version. Unlike goose's own queries, it never creates the table.
func (s *Store) version(ctx context.Context, p durability.Part) (applied int, err error) {
	found, err := s.reader.exists(ctx, `SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ?`, versionTable(p))
	if found {
		err = s.reader.row(ctx, `SELECT coalesce(max(version_id), 0) FROM `+versionTable(p), nil, &applied)
	}
	if err != nil {
		return 0, fmt.Errorf("read the version of the %s schema in %q: %w", p, s.options.Path, err)
	}
	return applied, migrations.CheckKnown(p, s.options.Path, applied)
}
