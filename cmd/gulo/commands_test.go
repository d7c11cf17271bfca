package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/internal/display"
)

func applied(steps []durability.Migration) map[durability.Part]bool {
	parts := map[durability.Part]bool{}
	for _, step := range steps {
		parts[step.Part] = step.Applied
	}
	return parts
}

func TestOnlyMigrateUpMakesTables(t *testing.T) {
	sqlStores.run(t, func(s site) {
		assert.Contains(s, s.fails(exitFailed, "status"), "gulo migrate up")
		assert.Contains(s, s.fails(exitFailed, "sweep"), "gulo migrate up")
		assert.Contains(s, s.fails(exitFailed, "keys", "find", "k"), "no claims table")
		assert.NotContains(s, s.says("migrate", "status"), "applied")

		assert.Equal(s, map[durability.Part]bool{durability.Envelopes: true, durability.Claims: false},
			applied(decoded[[]durability.Migration](s, "migrate", "up", "--part", "envelopes")))
		assert.Equal(s, map[durability.Part]bool{durability.Envelopes: true, durability.Claims: true},
			applied(decoded[[]durability.Migration](s, "migrate", "up")))
		assert.JSONEq(s, `{"queues":[],"schedules":[]}`, s.says("status", "--json"))
	})
}

func TestThePrintedSQLMigratesTheStore(t *testing.T) {
	sqlStores.run(t, func(s site) {
		var err error
		switch script := s.says("migrate", "sql"); store := s.store.(type) {
		case *postgres.Store:
			_, err = store.Pool().Exec(s.Context(), script)
		case *sqlite.Store:
			_, err = store.DB().ExecContext(s.Context(), script)
		}
		require.NoError(s, err)
		assert.Equal(s, map[durability.Part]bool{durability.Envelopes: true, durability.Claims: true},
			applied(decoded[[]durability.Migration](s, "migrate", "status")))
	})
}

func TestStatusShowsWhatIsStuck(t *testing.T) {
	sqlStores.run(t, func(s site) {
		s.migrated().bury("mail", "refused", "{}")
		require.NoError(s, s.store.Enqueue(s.Context(), []durability.Entry{
			{Queue: "mail", At: time.Now().Add(-3 * time.Hour)}, {Queue: "mail"}, {Queue: "mail", Delay: time.Hour},
		}))
		require.NoError(s, s.store.SaveManifest(s.Context(), []byte(`{"schedules":[{"name":"nightly","cron":"@daily"}]}`)))

		assert.Regexp(s, `(?s)mail +2 +3h( \d+m)? +0 +1 +1\n.*nightly.*T00:00:00Z \(in `, s.says("status"))
		queues := decoded[statusJSON](s, "status").Queues
		require.Len(s, queues, 1)
		assert.Equal(s, 2, queues[0].Ready)
	})
}

func TestKeysAreFoundResolvedAndReleased(t *testing.T) {
	allStores.run(t, func(s site) {
		ann := s.migrated().claim("k-1", "ann", dedup.StateDone, time.Hour)
		s.claim("k-1", "bob", dedup.StateUnknown, time.Hour)

		assert.Regexp(s, `(?s)orders.place.*OUTCOME_UNKNOWN.*Caller +bob\nClaimed +20`, s.says("keys", "find", "k-1"))
		found := decoded[[]claimJSON](s, "keys", "find", "k-1", "--caller", "ann")
		require.Len(s, found, 1)
		assert.Equal(s, []any{ann, "done", "orders.place"}, []any{found[0].ID, found[0].State, found[0].Operation})
		assert.Contains(s, s.fails(exitNotFound, "keys", "find", "k-2"), "not found")

		assert.Contains(s, s.fails(exitUsage, "keys", "release", "k-1", "--yes"), "2 claims match")
		assert.Contains(s, s.fails(exitDeclined, "keys", "release", "k-1", "--all"), "--yes")
		assert.Contains(s, s.fails(exitFailed, "keys", "resolve", "k-1", "--caller", "ann", "--yes"), "state is done")
		require.Equal(s, map[string]dedup.State{"ann": dedup.StateDone, "bob": dedup.StateUnknown}, s.states("k-1"))

		assert.JSONEq(s, `{"resolved":1}`, s.says("keys", "resolve", "k-1", "--yes", "--json"))
		assert.Contains(s, s.says("keys", "release", "k-1", "--id", ann.String(), "--yes"), "Released 1 claim.")
		assert.Equal(s, map[string]dedup.State{"bob": dedup.StateDone}, s.states("k-1"))
	})
}

func TestKeysMayBeKeptApartFromMessages(t *testing.T) {
	t.Parallel()
	s, keys := onSQLite(t).migrated(), onRedis(t).migrated()
	s.env = append(s.env, strings.Replace(keys.env[0], "DATABASE", "CLAIMS", 1), keys.env[1])
	keys.claim("k-1", "ann", dedup.StateRunning, time.Hour)
	s.bury("mail", "refused", "{}")

	assert.Contains(t, s.says("keys", "find", "k-1"), "IN_FLIGHT")
	assert.Contains(t, s.says("dead", "list"), "refused")
}

func TestRedisSaysThatItKeepsOnlyKeys(t *testing.T) {
	t.Parallel()
	s := onRedis(t)
	assert.Contains(t, s.says("migrate", "up"), "no tables")
	assert.Contains(t, s.says("status"), "only keys")
	assert.Contains(t, s.says("sweep"), "Swept 0")
	assert.Contains(t, s.fails(exitFailed, "dead", "list"), "only keys")
	assert.Contains(t, s.fails(exitUsage, "migrate", "sql"), "--dialect")
}

func TestDeadLettersAreListedAndShown(t *testing.T) {
	sqlStores.run(t, func(s site) {
		s.migrated().bury("mail", "refused", `{"to":"ann"}`)
		s.bury("mail", "refused", "\xff\x00")
		s.bury("billing", "timeout", "{}")

		out, note := s.gulo(0, "dead", "list", "--limit", "2")
		assert.Regexp(s, `\n3 .*billing +mail.send +10 +ATTEMPTS_EXHAUSTED +timeout\n2 .*refused\n$`, out)
		assert.Contains(s, note, "--before 2")
		assert.Regexp(s, `ERROR\n1 .*refused\n$`, s.says("dead", "list", "--before", "2", "--since", "1h"))
		assert.Regexp(s, `\n2 .*refused\n1 .*timeout\n$`, s.says("dead", "list", "--group"))
		assert.JSONEq(s, `[]`, s.says("dead", "list", "--until", "2001-01-01", "--json"))

		assert.Regexp(s, `(?s)Key +k-1\n.*refused.*"to": "ann"`, s.says("dead", "show", "1"))
		assert.Equal(s, []byte("\xff\x00"), decoded[wholeLetterJSON](s, "dead", "show", "2").Envelope.BodyBase64)
		s.fails(exitNotFound, "dead", "show", "4")
	})
}

func TestDeadLettersAreChangedOnlyAsChosen(t *testing.T) {
	sqlStores.run(t, func(s site) {
		s.migrated()
		for _, failure := range []string{"refused", "refused", "timeout", "timeout", "other"} {
			s.bury("mail", failure, "{}")
		}
		s.fails(exitUsage, "dead", "discard", "--yes")
		s.fails(exitUsage, "dead", "discard", "--queue", "mail", "--error", "", "--yes")
		s.fails(exitNotFound, "dead", "discard", "1", "99", "--yes")
		assert.Contains(s, s.fails(exitDeclined, "dead", "discard", "--all"), "Discard 5 dead letters for good?")
		require.Len(s, s.deadIDs(), 5)

		assert.Equal(s, "Discarded 1 dead letter.\n", s.says("dead", "discard", "1", "--yes"))
		assert.JSONEq(s, `{"replayed":2}`, s.says("dead", "replay", "--error", "time", "--yes", "--json"))
		assert.Equal(s, []int64{5, 2}, s.deadIDs())
		queued, err := s.store.Fetch(s.Context(), "mail", 10, time.Hour)
		require.NoError(s, err)
		assert.Len(s, queued, 2)
	})
}

func TestSweepTakesOnlyExpiredKeys(t *testing.T) {
	sqlStores.run(t, func(s site) {
		s.migrated().claim("k-1", "ann", dedup.StateDone, time.Millisecond)
		s.claim("k-1", "bob", dedup.StateDone, time.Hour)
		require.Eventually(s, func() bool { return s.states("k-1")["ann"] == dedup.StateExpired }, patience, 5*time.Millisecond)

		assert.Equal(s, admin.Swept{Claims: 1}, decoded[admin.Swept](s, "sweep"))
		assert.Equal(s, map[string]dedup.State{"bob": dedup.StateDone}, s.states("k-1"))
	})
}

func TestStoredTextCannotSteerTheTerminal(t *testing.T) {
	t.Parallel()
	const odd = "a\x1b[2J\r\u009b\u202e\x7f\tz"
	s := onSQLite(t).migrated()
	s.bury(odd, odd, odd)
	s.claim("k-1", odd, dedup.StateDone, time.Hour)

	outputs := []string{s.fails(exitDeclined, "dead", "replay", "1"), s.fails(exitUsage, odd)}
	for _, args := range [][]string{{"status"}, {"dead", "list"}, {"dead", "show", "1"}, {"keys", "find", "k-1"}} {
		outputs = append(outputs, s.says(args...), s.says(append(args, "--json")...))
	}
	for _, output := range outputs {
		assert.Contains(t, output, `\u202e`)
		assert.False(t, strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && display.Hidden(r) }), "%q", output)
	}
	assert.Equal(t, odd, decoded[wholeLetterJSON](s, "dead", "show", "1").Envelope.Body)
}
