package sqlite

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/pressly/goose/v3"

	"github.com/gulobus/gulo/durability"
)

//go:embed migrations
var migrationFiles embed.FS

// part is a set of migrations with versions of its own. They are numbered from 1, without gaps.
type part string

const (
	envelopesPart part = "envelopes"
	claimsPart    part = "claims"
)

var allParts = []part{envelopesPart, claimsPart}

func (p part) versionTable() string { return "gulo_" + string(p) + "_version" }

func (p part) directory() string { return "migrations/" + string(p) }

func (p part) files() []string {
	names, _ := fs.Glob(migrationFiles, p.directory()+"/*.sql") // the pattern is valid
	return names
}

// versionTableSQL makes goose's table. Goose would too, but pauses for a second when it loses a race to do so.
func (p part) versionTableSQL() string {
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %[1]s (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    version_id INTEGER NOT NULL,
    is_applied INTEGER NOT NULL,
    tstamp     TIMESTAMP DEFAULT (datetime('now'))
);
INSERT INTO %[1]s (version_id, is_applied) SELECT 0, 1 WHERE NOT EXISTS (SELECT 1 FROM %[1]s);
`, p.versionTable())
}

// MigrationSQL returns the statements that create the named parts of the
// schema, "envelopes" and "claims", in a database that lacks them. The default
// is both. Apply them with your own tool where Options.DisableMigrations is set.
func MigrationSQL(parts ...string) (string, error) {
	for _, name := range parts {
		if !slices.Contains(allParts, part(name)) {
			return "", fmt.Errorf("the schema has no part %q: its parts are %q and %q", name, envelopesPart, claimsPart)
		}
	}
	var script strings.Builder
	for _, p := range allParts {
		if len(parts) > 0 && !slices.Contains(parts, string(p)) {
			continue
		}
		script.WriteString(p.versionTableSQL())
		for i, name := range p.files() {
			text, err := migrationFiles.ReadFile(name)
			if err != nil {
				return "", err
			}
			fmt.Fprintf(&script, "\n-- %s, version %d\n", p, i+1)
			for line := range strings.Lines(string(text)) {
				if !strings.HasPrefix(line, "-- +goose") {
					script.WriteString(line)
				}
			}
			fmt.Fprintf(&script, "\nINSERT INTO %s (version_id, is_applied) VALUES (%d, 1);\n\n", p.versionTable(), i+1)
		}
	}
	return script.String(), nil
}

// Migrations lists every migration of this build, and whether the file has it.
// It changes nothing, and fails if the file's schema is newer than this build.
func (s *Store) Migrations(ctx context.Context) ([]durability.Migration, error) {
	var migrations []durability.Migration
	for _, p := range allParts {
		applied, err := s.version(ctx, p)
		if err != nil {
			return nil, err
		}
		for i := range p.files() {
			migrations = append(migrations, durability.Migration{Part: string(p), Version: int64(i + 1), Applied: i < applied})
		}
	}
	return migrations, nil
}

// PrepareEnvelopes creates or migrates all but the claims' table. A bus calls it as it starts.
func (s *Store) PrepareEnvelopes(ctx context.Context) error { return s.prepare(ctx, envelopesPart) }

// PrepareClaims creates or migrates the claims' table. A bus with deduplication calls it as it starts.
func (s *Store) PrepareClaims(ctx context.Context) error { return s.prepare(ctx, claimsPart) }

func (s *Store) prepare(ctx context.Context, p part) error {
	latest := len(p.files())
	var failure error
	// Goose has no lock for SQLite. Each migration is one transaction, so the loser
	// of a race fails cleanly, and then finds that the version has moved on.
	for previous := -1; ; {
		applied, err := s.version(ctx, p)
		switch {
		case err != nil || applied == latest:
			return err
		case s.options.DisableMigrations:
			return fmt.Errorf("the %s schema in %q is at version %d, this build needs version %d, and DisableMigrations is set: "+
				"apply sqlite.MigrationSQL(%q)", p, s.options.Path, applied, latest, p)
		case applied == previous:
			return fmt.Errorf("migrate the %s schema in %q: %w", p, s.options.Path, failure)
		}
		previous, failure = applied, s.migrate(ctx, p)
	}
}

func (s *Store) migrate(ctx context.Context, p part) error {
	err := s.writer.write(ctx, func(w session) error {
		_, err := w.tx.ExecContext(ctx, p.versionTableSQL())
		return err
	})
	if err != nil {
		return err
	}
	files, err := fs.Sub(migrationFiles, p.directory())
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, s.db, files,
		goose.WithTableName(p.versionTable()), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

// version returns the latest applied version. Unlike goose's own queries, it never creates the table.
func (s *Store) version(ctx context.Context, p part) (applied int, err error) {
	found, err := s.reader.exists(ctx, `SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ?`, p.versionTable())
	if found {
		err = s.reader.row(ctx, `SELECT coalesce(max(version_id), 0) FROM `+p.versionTable(), nil, &applied)
	}
	if err != nil {
		return 0, fmt.Errorf("read the version of the %s schema in %q: %w", p, s.options.Path, err)
	}
	if latest := len(p.files()); applied > latest {
		return 0, fmt.Errorf("the %s schema in %q is at version %d, which is newer than this build's version %d: upgrade Gulo",
			p, s.options.Path, applied, latest)
	}
	return applied, nil
}
