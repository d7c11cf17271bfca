package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/message"
)

const patience = 30 * time.Second

// binary is the built command.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "gulo-command")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "gulo")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary)
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		build.Args = append(build.Args, "-race")
	}
	if output, err := build.CombinedOutput(); err != nil {
		_ = os.RemoveAll(dir)
		panic(fmt.Sprintf("build the command: %v\n%s", err, output))
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		_ = os.RemoveAll(dir)
		os.Exit(code)
	}))
}

// site is a store, and the environment that leads the command to it.
type site struct {
	*testing.T
	env    []string
	claims dedup.Store
	store  durability.Store
}

func newSite(t *testing.T, opened store, err error, env ...string) site {
	t.Helper()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, opened.Close(context.Background())) })
	whole, _ := opened.(durability.Store)
	return site{t, env, opened, whole}
}

func onPostgres(t *testing.T) site {
	url, schema := testenv.PostgresSchema(t)
	opened, err := postgres.Open(postgres.Options{URL: url, Schema: schema})
	return newSite(t, opened, err, "GULO_DATABASE_URL="+url, "GULO_SCHEMA="+schema)
}

func onSQLite(t *testing.T) site {
	path := filepath.Join(t.TempDir(), "my service.db")
	opened, err := sqlite.Open(sqlite.Options{Path: path})
	return newSite(t, opened, err, "GULO_DATABASE_URL="+path)
}

func onRedis(t *testing.T) site {
	url := "redis://" + testenv.Redis(t)
	opened, err := redis.Open(redis.Options{URL: url, Prefix: "shop"})
	return newSite(t, opened, err, "GULO_DATABASE_URL="+url, "GULO_REDIS_PREFIX=shop")
}

type sites map[string]func(*testing.T) site

var (
	sqlStores = sites{"postgres": onPostgres, "sqlite": onSQLite}
	allStores = sites{"postgres": onPostgres, "sqlite": onSQLite, "redis": onRedis}
)

func (all sites) run(t *testing.T, test func(site)) {
	t.Parallel()
	for name, open := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(open(t))
		})
	}
}

func (s site) migrated() site {
	s.Helper()
	require.NoError(s, s.claims.PrepareClaims(s.Context()))
	if s.store != nil {
		require.NoError(s, s.store.PrepareEnvelopes(s.Context()))
	}
	return s
}

func (s site) command(args ...string) *exec.Cmd {
	command := exec.CommandContext(s.Context(), binary, args...)
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GULO_") })
	command.Env = slices.Concat(inherited, s.env, []string{"GORACE=atexit_sleep_ms=0"})
	return command
}

// gulo runs the built command, and requires its exit code.
func (s site) gulo(code int, args ...string) (stdout, stderr string) {
	s.Helper()
	var out, errs bytes.Buffer
	command := s.command(args...)
	command.Stdout, command.Stderr = &out, &errs
	err := command.Run()
	require.Equal(s, code, command.ProcessState.ExitCode(), "gulo %q: %v\n%s%s", args, err, &out, &errs)
	return out.String(), errs.String()
}

func (s site) says(args ...string) string {
	s.Helper()
	out, _ := s.gulo(0, args...)
	return out
}

func (s site) fails(code int, args ...string) string {
	s.Helper()
	out, errs := s.gulo(code, args...)
	assert.Empty(s, out)
	return errs
}

func decoded[T any](s site, args ...string) (value T) {
	s.Helper()
	require.NoError(s, json.Unmarshal([]byte(s.says(append(args, "--json")...)), &value))
	return value
}

// claim stores a claim in a settled state, or else running.
func (s site) claim(key, caller string, state dedup.State, window time.Duration) dedup.ID {
	s.Helper()
	var id dedup.ID
	copy(id[:], append(dedup.KeyPrefix(key), caller...))
	s.write(dedup.Change{
		Action: dedup.ActionClaim, ID: id, Token: 1, Lease: time.Hour, Window: window, AtMostOnce: state == dedup.StateUnknown,
		Label: dedup.Label{Key: key, Caller: caller, Operation: "orders.place"},
	})
	if state != dedup.StateRunning {
		s.write(dedup.Change{Action: dedup.ActionSettle, ID: id, Token: 1, State: state})
	}
	return id
}

func (s site) write(change dedup.Change) {
	s.Helper()
	answers, err := s.claims.WriteClaims(s.Context(), []dedup.Change{change})
	require.NoError(s, err)
	require.Equal(s, dedup.Applied, answers[0].Verdict)
}

func (s site) states(key string) map[string]dedup.State {
	s.Helper()
	found, err := s.claims.FindClaims(s.Context(), key, 100)
	require.NoError(s, err)
	states := map[string]dedup.State{}
	for _, claim := range found {
		states[claim.Label.Caller] = claim.State
	}
	return states
}

// bury stores a dead letter. Their ids count from 1.
func (s site) bury(queue, failure, body string) {
	s.Helper()
	envelope, err := message.Envelope{ID: "m", Name: "mail.send", Key: "k-1", Body: []byte(body)}.MarshalBinary()
	require.NoError(s, err)
	require.NoError(s, s.store.Enqueue(s.Context(), []durability.Entry{{
		Queue: queue, Name: "mail.send", Handler: "mail.send", MessageID: "m", Envelope: envelope,
		Failure: &durability.Failure{Reason: "ATTEMPTS_EXHAUSTED", Error: failure, Attempts: 10},
	}}))
}

func (s site) deadIDs() []int64 {
	s.Helper()
	letters, err := s.store.DeadLetters(s.Context(), durability.DeadFilter{}, 100)
	require.NoError(s, err)
	return each(letters, func(l durability.DeadLetter) int64 { return l.ID })
}
