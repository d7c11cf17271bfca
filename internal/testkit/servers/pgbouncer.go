package servers

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

const pgBouncerConfig = `[databases]
* = host=%s port=%d

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = trust
auth_file = users
pool_mode = transaction
max_client_conn = 1000
log_connections = 0
log_disconnections = 0
%s
`

// PgBouncer is a connection pooler in transaction mode.
type PgBouncer struct {
	process
	url string
}

// StartPgBouncer starts a pooler in front of the server at upstreamURL. Each
// setting is a "name = value" line of its [pgbouncer] section.
func StartPgBouncer(ctx context.Context, upstreamURL string, settings ...string) (*PgBouncer, error) {
	program, err := findProgram("pgbouncer", "/usr/sbin", "/usr/local/sbin")
	if err != nil {
		return nil, err
	}
	upstream, err := pgconn.ParseConfig(upstreamURL)
	if err != nil {
		return nil, err
	}
	b := &PgBouncer{process: process{
		program:   program,
		readyLine: "process up",
		quit:      syscall.SIGKILL,
		args:      func(string) []string { return []string{"pgbouncer.ini"} },
	}}
	configure := func() error {
		quote := strings.NewReplacer(`"`, `""`).Replace
		return errors.Join(
			b.writeFile("users", `"`+quote(upstream.User)+`" "`+quote(upstream.Password)+"\"\n"),
			b.writeFile("pgbouncer.ini", fmt.Sprintf(pgBouncerConfig, upstream.Host, upstream.Port, b.port, strings.Join(settings, "\n"))),
		)
	}
	err = b.makeDir()
	if err == nil {
		err = b.launchOnFreePort(ctx, configure)
	}
	if err == nil {
		b.url, err = PostgresURLAt(upstreamURL, b.Addr())
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// URL returns the upstream's connection string, pointed at the pooler.
func (b *PgBouncer) URL() string { return b.url }
