package servers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// query runs a statement on a new session of the superuser, and returns its first column.
func (p *Postgres) query(ctx context.Context, statement string) (values []string, err error) {
	conn, err := pgconn.Connect(ctx, p.URL())
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	result := conn.ExecParams(ctx, statement, nil, nil, nil, nil).Read()
	for _, row := range result.Rows {
		values = append(values, string(row[0]))
	}
	return values, result.Err
}

// await waits until a statement returns want.
func (p *Postgres) await(ctx context.Context, statement, want string) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var failure error
	err := poll(ctx, func() bool {
		var values []string
		values, failure = p.query(ctx, statement)
		return len(values) == 1 && values[0] == want
	})
	if err != nil {
		return fmt.Errorf("wait for %s to give %q: %w", statement, want, errors.Join(err, failure))
	}
	return nil
}

// Set changes a setting for open and new sessions alike, and across restarts. Write value as SHOW does.
func (p *Postgres) Set(ctx context.Context, name, value string) error {
	_, err := p.query(ctx, fmt.Sprintf(`ALTER SYSTEM SET %s = '%s'`, name, strings.ReplaceAll(value, `'`, `''`)))
	if err == nil {
		_, err = p.query(ctx, `SELECT pg_reload_conf()`)
	}
	if err != nil {
		return err
	}
	return p.await(ctx, `SHOW `+name, value)
}

// SetReadOnly begins or ends a read-only spell, as a hosted database has when its
// disk is nearly full. Sessions stay open, and transactions under way may finish.
func (p *Postgres) SetReadOnly(ctx context.Context, readOnly bool) error {
	value := "off"
	if readOnly {
		value = "on"
	}
	return p.Set(ctx, "default_transaction_read_only", value)
}

// fullDisk answers every write with "no space left on device".
const fullDisk = "/dev/full"

// RefuseWrites fills the disk under a primary's write-ahead log, until
// [Postgres.AcceptWrites]. The server crashes, as it does then, and cannot recover.
// It needs Linux, and returns errors.ErrUnsupported elsewhere.
func (p *Postgres) RefuseWrites(ctx context.Context) error {
	_, err := os.Stat(fullDisk)
	if err != nil {
		return errors.Join(errors.ErrUnsupported, err)
	}
	earlier := p.logSize()
	// The first log file that does not exist yet becomes a link, so that none is overwritten.
	names, err := p.query(ctx, `SELECT pg_walfile_name(pg_current_wal_insert_lsn() + n * pg_size_bytes(current_setting('wal_segment_size')))
		FROM generate_series(1, 1000) AS n`)
	for _, name := range names {
		link := filepath.Join(p.dir, "data", "pg_wal", name)
		err = os.Symlink(fullDisk, link)
		if err == nil {
			p.fullLog = link
		}
		if !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return poll(ctx, func() bool {
		_, _ = p.query(ctx, `SELECT pg_create_restore_point('full'), pg_switch_wal()`) // this fails once it has worked
		return bytes.Contains(p.logFrom(earlier), []byte("No space left on device"))
	})
}

// AcceptWrites ends [Postgres.RefuseWrites]. The server starts again, and recovers from its log.
func (p *Postgres) AcceptWrites(ctx context.Context) error {
	p.StopImmediate()
	err := os.Remove(p.fullLog)
	if err != nil {
		return err
	}
	return p.Start(ctx)
}
