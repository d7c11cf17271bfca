// Package sqlite keeps Gulo's claims and envelopes in a SQLite file, beside the
// application's own tables. It needs no server and no cgo, and processes on one
// machine may share the file.
//
// SQLite has one writer, so a handler's open transaction delays every other write.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/migration"
)

const (
	// busyTimeout is how long SQLite waits for a lock on behalf of a call whose context does not end sooner.
	busyTimeout = 30 * time.Second
	// readers is the size of each pool that reads.
	readers = 8
	// walSizeLimit is the size to which the write-ahead log shrinks, after an old reader or a big commit made it grow.
	walSizeLimit = 64 << 20
)

// Options configures a [Store]. Only Path is required.
type Options struct {
	// Path is the database file, taken literally. Its directory must exist, on a local disk.
	Path string

	// DisableMigrations stops the store from changing the schema: apply [MigrationSQL]
	// yourself. Start-up fails if the tables are missing, and warns if they are
	// those of an earlier release. By default the store migrates by itself.
	DisableMigrations bool

	// MustExist makes Open fail if there is no file at Path. By default Open creates it.
	MustExist bool
}

// Store is a durability.Store in a SQLite file. Every commit is synced to disk
// before it is acknowledged. It is safe for concurrent use. Get one from [Open]
// or [Module]: the zero value is not usable.
type Store struct {
	private
	options Options
	// db is the application's. The store keeps connections of its own, so that neither can starve the other.
	db     *sql.DB
	reader session
	// claimReader serves claims and renewals, which must not wait behind polling or an operator's search.
	claimReader session
	writer      *writer

	versions migration.Versions
}

// internals has the methods that only Gulo's own packages call.
type internals struct{ *Store }

type private = ability.Private

var (
	_ durability.Store   = (*Store)(nil)
	_ dedup.SingleWriter = (*Store)(nil)
)

// Open opens the file and puts it in WAL mode. The tables are made when a bus
// starts. It fails, and names the cause, if the path is not that of a SQLite file
// which can be opened. Close the store after the bus has stopped.
func Open(options Options) (*Store, error) {
	s, err := open(options)
	if err != nil {
		return nil, fmt.Errorf("open SQLite database %q: %w", options.Path, err)
	}
	return s, nil
}

func open(options Options) (*Store, error) {
	path, err := resolvePath(options)
	if err != nil {
		return nil, err
	}
	mode := "rwc"
	if options.MustExist {
		mode = "rw"
	}
	// These fail only on a malformed address, and hold nothing until they are used.
	db, dbErr := sql.Open("sqlite", address(path, mode, busyTimeout))
	reader, readerErr := newReader(path)
	claimReader, claimReaderErr := newReader(path)
	writer, writerErr := newWriter(address(path, "rw", 0))
	err = errors.Join(dbErr, readerErr, claimReaderErr, writerErr)
	if err != nil {
		return nil, err
	}
	s := &Store{options: options, db: db, reader: reader, claimReader: claimReader, writer: writer}
	s.private = ability.Keep(internals{s})

	ctx, cancel := context.WithTimeout(context.Background(), busyTimeout)
	defer cancel()
	// SQLite ignores the busy timeout when two connections change the mode at once.
	var journal string
	err = whileBusy(ctx, func() error { return db.QueryRowContext(ctx, `PRAGMA journal_mode = WAL`).Scan(&journal) })
	if err == nil && journal != "wal" {
		err = fmt.Errorf("the file stays in journal mode %q, and WAL is needed", journal)
	}
	if err != nil {
		return nil, errors.Join(err, s.closePools())
	}
	return s, nil
}

func newReader(path string) (session, error) {
	db, err := sql.Open("sqlite", address(path, "rw", busyTimeout))
	if err != nil {
		return session{}, err
	}
	db.SetMaxOpenConns(readers)
	db.SetMaxIdleConns(readers)
	return session{pool: &pool{db: db}}, nil
}

// resolvePath names the cause where SQLite would only say "unable to open database file".
func resolvePath(options Options) (string, error) {
	switch {
	case options.Path == "":
		return "", errors.New("option Path is empty: name a file")
	case options.Path == ":memory:":
		return "", errors.New("an in-memory database cannot be shared between connections: name a temporary file")
	case strings.HasPrefix(options.Path, "file:"):
		return "", errors.New(`option Path is a file's path, not a URI: leave out "file:" and any parameters`)
	}
	path, err := filepath.Abs(options.Path)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		err = errors.New("it is a directory: name a file")
	case errors.Is(err, os.ErrNotExist) && !options.MustExist:
		_, err = os.Stat(filepath.Dir(path))
	}
	return path, err
}

func address(path, mode string, busy time.Duration) string {
	uri := url.URL{
		Scheme: "file",
		Path:   "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: url.Values{
			"mode":    {mode},
			"_txlock": {"immediate"},
			"_pragma": {
				fmt.Sprintf("busy_timeout(%d)", busy.Milliseconds()),
				fmt.Sprintf("journal_size_limit(%d)", walSizeLimit),
				"synchronous(FULL)",
				"foreign_keys(ON)",
			},
		}.Encode(),
	}
	return uri.String()
}

// DB returns a pool on the same file for the application's own queries. Its
// transactions take the write lock as they begin, unless they are read-only,
// and wait up to 30 seconds for it. A handler whose transaction is open must
// write through [Tx] instead, or it waits for itself. Close closes the pool.
func (s *Store) DB() *sql.DB { return s.db }

// Close waits until ctx ends for an open transaction to finish, and closes the file. Stop the bus first.
func (s *Store) Close(ctx context.Context) error {
	err := s.writer.lock.acquire(ctx)
	if err != nil {
		return errors.Join(fmt.Errorf("closed with a transaction still open: %w", err), s.closePools())
	}
	defer s.writer.lock.release()
	return s.closePools()
}

func (s *Store) closePools() error {
	s.writer.viewsDB.Close()
	return errors.Join(s.db.Close(), s.reader.pool.db.Close(), s.claimReader.pool.db.Close(), s.writer.pool.db.Close())
}

// now is the store's clock, in the unit of every stored time.
func now() int64 { return time.Now().UnixMicro() }
