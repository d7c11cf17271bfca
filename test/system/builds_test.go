package system

import (
	"bufio"
	"bytes"
	"context"
	"database/sql"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

// firstRelease is the commit that later builds must be able to run beside.
const firstRelease = "3eea5d6"

// The two builds of ./service. Each answers with its name.
const (
	releasedBuild = "released"
	mainBuild     = "main"
)

const processPatience = 2 * time.Minute

// compileBuilds returns a directory that holds both builds, under their names.
func compileBuilds(t *testing.T) (programs string) {
	found := exec.CommandContext(t.Context(), "git", "cat-file", "-e", firstRelease+"^{commit}").Run() == nil
	if !found {
		t.Skipf("the first release cannot be built, since git does not find commit %s here: in a shallow clone, run git fetch --unshallow", firstRelease)
	}
	run := func(dir, program string, args ...string) {
		command := exec.CommandContext(t.Context(), program, args...)
		command.Dir = dir
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	programs, source := t.TempDir(), t.TempDir()
	run("../..", "git", "archive", "--output", filepath.Join(source, "release.tar"), firstRelease)
	run(source, "tar", "-xf", "release.tar")
	require.NoError(t, os.CopyFS(filepath.Join(source, "service"), os.DirFS("service")))

	// With the test's own race setting, the dependencies are compiled already.
	race := "-race=false"
	info, ok := debug.ReadBuildInfo()
	if ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		race = "-race"
	}
	for build, dir := range map[string]string{releasedBuild: source, mainBuild: "."} {
		tags := "-tags="
		if build == releasedBuild {
			tags += build
		}
		run(dir, "go", "build", race, tags, "-buildvcs=false", "-ldflags=-s -w", "-o", filepath.Join(programs, build), "./service")
	}
	return programs
}

// deployment is one database, which has none of Gulo's tables until a build starts on it.
type deployment struct {
	*testing.T
	programs          string
	dialect, database string
	db                *sql.DB
	store             durability.Store
	admin             *admin.Admin
}

func onEachDatabase(t *testing.T, programs, name string, test func(deployment)) {
	for _, dialect := range []string{"postgres", "sqlite"} {
		t.Run(name+"/"+dialect, func(t *testing.T) {
			d := deployment{T: t, programs: programs, dialect: dialect}
			if dialect == "postgres" {
				d.database = testenv.PostgresDatabase(t)
				store := closing(postgres.Open(postgres.Options{URL: d.database}))(t)
				d.store, d.db = store, stdlib.OpenDBFromPool(store.Pool())
				t.Cleanup(func() { assert.NoError(t, d.db.Close()) })
			} else {
				d.database = filepath.Join(t.TempDir(), "gulo.db")
				store := closing(sqlite.Open(sqlite.Options{Path: d.database}))(t)
				d.store, d.db = store, store.DB()
			}
			var err error
			d.admin, err = admin.New(admin.Options{Store: d.store})
			require.NoError(t, err)
			d.execute(`CREATE TABLE effects (kind text, id text, build text)`)
			test(d)
		})
	}
}

func (d deployment) execute(statement string, args ...any) {
	d.Helper()
	_, err := d.db.ExecContext(d.Context(), statement, args...)
	require.NoError(d, err)
}

func (d deployment) count(query string, args ...any) (n int) {
	d.Helper()
	require.NoError(d, d.db.QueryRowContext(d.Context(), `SELECT count(*) FROM `+query, args...).Scan(&n))
	return n
}

// await polls on the test's own goroutine, so holds may fail the test.
func (d deployment) await(what string, holds func() bool) {
	d.Helper()
	for deadline := time.Now().Add(processPatience); !holds(); time.Sleep(20 * time.Millisecond) {
		require.True(d, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

func (d deployment) migrated() bool {
	steps, err := d.admin.Migrations(d.Context())
	require.NoError(d, err)
	return !slices.ContainsFunc(steps, func(step durability.Migration) bool { return !step.Applied })
}

// instance is a process of one build.
type instance struct {
	client
	build string
	// stop ends it, and returns what it logged and how it exited.
	stop func() (string, error)
}

func (d deployment) start(build string, flags ...string) instance {
	d.Helper()
	ctx, kill := context.WithCancel(context.Background())
	d.Cleanup(kill)
	command := exec.CommandContext(ctx, filepath.Join(d.programs, build), append(flags, "-"+d.dialect, d.database)...)
	command.Env = append(os.Environ(), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	var logged bytes.Buffer
	command.Stderr = &logged
	input, err := command.StdinPipe()
	require.NoError(d, err)
	output, err := command.StdoutPipe()
	require.NoError(d, err)
	require.NoError(d, command.Start())

	stop := sync.OnceValues(func() (string, error) {
		defer time.AfterFunc(processPatience, kill).Stop()
		_ = input.Close() // it may have died
		err := command.Wait()
		return logged.String(), err
	})
	d.Cleanup(func() {
		log, err := stop()
		if d.Failed() {
			d.Logf("the %s build exited with %v, and logged:\n%s", build, err, log)
		}
	})
	defer time.AfterFunc(processPatience, kill).Stop()
	addr, err := bufio.NewReader(output).ReadString('\n')
	require.NotErrorIs(d, err, io.EOF, "the %s build did not start", build)
	require.NoError(d, err)
	return instance{client: client{t: d.T, url: "http://" + strings.TrimSpace(addr)}, build: build, stop: stop}
}

func (i instance) stopCleanly() (log string) {
	i.t.Helper()
	log, err := i.stop()
	require.NoError(i.t, err)
	return log
}
