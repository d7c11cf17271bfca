package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// Postgres is a PostgreSQL cluster of its own, which trusts loopback clients.
type Postgres struct {
	process
	// fullLog is the log file that RefuseWrites made unwritable.
	fullLog string
}

// StartPostgres creates a cluster and starts it, with fsync on and room for 500
// connections. Each setting is "name=value". GULO_POSTGRES_BIN picks the version.
func StartPostgres(ctx context.Context, settings ...string) (*Postgres, error) {
	bin, err := postgresBin()
	if err != nil {
		return nil, err
	}
	p := newPostgres(bin, settings)
	err = p.makeDir()
	if err == nil {
		err = p.runTool(ctx, "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
	}
	if err == nil {
		err = p.launchOnFreePort(ctx, nil)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func newPostgres(bin string, settings []string) *Postgres {
	return &Postgres{process: process{
		program:   filepath.Join(bin, "postgres"),
		readyLine: "is ready to accept", // "connections", or a standby's "read-only connections"
		quit:      syscall.SIGQUIT,
		args: func(port string) []string {
			args := []string{"-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-N", "500", "-c", "logging_collector=off"}
			for _, setting := range settings {
				args = append(args, "-c", setting)
			}
			return args
		},
	}}
}

// URL returns the connection string of the superuser.
func (p *Postgres) URL() string {
	return "postgres://postgres@" + p.Addr() + "/postgres?sslmode=disable"
}

// Stop shuts down in fast mode: clients are cut off and a checkpoint is written.
func (p *Postgres) Stop() { p.end(syscall.SIGINT) }

// StopImmediate shuts down in immediate mode, so that the next Start recovers
// from the write-ahead log as after a crash.
func (p *Postgres) StopImmediate() { p.end(syscall.SIGQUIT) }

// runTool runs one of PostgreSQL's programs in the server's directory.
func (p *Postgres) runTool(ctx context.Context, name string, args ...string) error {
	cmd := exec.CommandContext(ctx, filepath.Join(filepath.Dir(p.program), name), args...)
	cmd.Dir, cmd.SysProcAttr = p.dir, &syscall.SysProcAttr{Credential: p.owner}
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", name, err, output)
	}
	return nil
}

func postgresBin() (string, error) {
	if bin := os.Getenv("GULO_POSTGRES_BIN"); bin != "" {
		return filepath.Abs(bin)
	}
	initdb, err := findProgram("initdb",
		"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin")
	if err != nil {
		return "", err
	}
	initdb, err = filepath.EvalSymlinks(initdb) // a link to it may have no pg_basebackup beside it
	return filepath.Dir(initdb), err
}
