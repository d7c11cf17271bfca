package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/message"
)

func TestAMessageIsFoundRunCanceledAndErasedOnTheRecord(t *testing.T) {
	sqlStores.run(t, func(s site) {
		s = s.migrated()
		envelope, err := message.Envelope{ID: "ab-1", Key: "k-1", Caller: message.Caller{Tenant: "acme"}, Body: []byte("\x1b[2Jhello")}.MarshalBinary()
		require.NoError(s, err)
		later := durability.Entry{Queue: "mail", Handler: "mail.send", MessageID: "ab-1", Envelope: envelope, Delay: time.Hour}
		require.NoError(s, s.store.Enqueue(s.Context(), []durability.Entry{later, later}))
		s.claim("k-1", "ann", dedup.StateDone, time.Hour)

		assert.Regexp(s, `(?s)Queued messages:.*delayed.*Claims:.*k-1`, s.says("search", " 'AB-1' "))
		assert.Contains(s, s.says("keys", "find", "'K-1'"), "k-1")
		s.fails(exitNotFound, "keys", "release", "K-1", "--yes")
		s.fails(exitNotFound, "search", "other")
		assert.Contains(s, s.says("queue", "message", "1"), `\x1b[2Jhello`)

		s.fails(exitDeclined, "queue", "cancel", "1")
		s.says("queue", "run", "1", "--yes", "--operator", "on-call")
		assert.Regexp(s, `(?s)ready +1\n.*delayed +1\n.*LAST HOUR`, s.says("queue", "show", "mail"))
		s.says("queue", "cancel", "2", "--yes")
		s.fails(exitNotFound, "queue", "cancel", "2", "--yes")

		s.fails(exitUsage, "erase", "--yes")
		assert.Contains(s, s.fails(exitDeclined, "erase", "--tenant", "acme"), "1 waiting message")
		assert.Equal(s, admin.Erased{Messages: 1}, decoded[admin.Erased](s, "erase", "--tenant", "acme", "--dry-run"))
		assert.Equal(s, admin.Erased{Messages: 1}, decoded[admin.Erased](s, "erase", "--tenant", "acme", "--yes"))
		assert.Regexp(s, `(?s)erase +1 .*cancel +1 .*on-call +run +1 +message ab-1`, s.says("audit"))
	})
}

func TestDeadLettersAreChosenByTheirCause(t *testing.T) {
	sqlStores.run(t, func(s site) {
		s = s.migrated()
		for _, failure := range []string{"order 1 is gone", "order 2 is gone", ""} {
			s.bury("mail", failure, "{}")
		}
		assert.Len(s, decoded[[]durability.DeadGroup](s, "dead", "list", "--group"), 3, "scripts pass a group's error to --error")
		s.fails(exitUsage, "dead", "list", "--group", "--causes")
		causes := decoded[[]admin.DeadCause](s, "dead", "list", "--causes")
		require.Len(s, causes, 2)
		assert.Regexp(s, `\n2 .*`+causes[0].ID+` +order \d is gone\n`, s.says("dead", "list", "--causes"))
		s.says("dead", "discard", "--cause", causes[1].ID, "--yes")
		assert.Equal(s, []int64{2, 1}, s.deadIDs())
	})
}
