package servers

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"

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

// RefuseWrites makes the kernel fail each of the server's writes to a file, until
// [Postgres.AcceptWrites]. As on a full disk, the next commit crashes the
// server, and it cannot recover. It needs Linux, and returns errors.ErrUnsupported elsewhere.
func (p *Postgres) RefuseWrites(ctx context.Context) error {
	// New children inherit the limit, so the list that follows misses none.
	err := forbidWrites(p.cmd.Process.Pid)
	if err != nil {
		return err
	}
	children, err := p.query(ctx, `SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()`)
	for _, child := range children {
		pid, _ := strconv.Atoi(child) // the column is an integer
		failure := forbidWrites(pid)
		if failure != nil && !errors.Is(failure, syscall.ESRCH) { // it may have ended since
			return failure
		}
	}
	return err
}

// AcceptWrites ends [Postgres.RefuseWrites]. The server starts again, and recovers as after a crash.
func (p *Postgres) AcceptWrites(ctx context.Context) error {
	p.StopImmediate()
	return p.Start(ctx)
}
