package bus_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

// ago is a time in the past, as the database's tables hold one.
func (db *database) ago(age time.Duration) any {
	at := time.Now().Add(-age)
	if db.isPostgres() {
		return at
	}
	return at.UnixMicro()
}

func TestOperatorsRecordsAreSweptOnlyAfterTheirRetention(t *testing.T) {
	const day = 24 * time.Hour
	onEachStore(t, func(t *testing.T, db *database) {
		store := db.open()
		require.NoError(t, store.PrepareEnvelopes(t.Context()))
		for _, records := range []struct {
			table, row, label string
			retention         time.Duration
		}{
			{"message_history", `(at, message_id, handler) VALUES ($1, $2, '')`, "message_id", 30 * day},
			{"queue_levels", `(minute, queue, ready, oldest_age) VALUES ($1, $2, 0, 0)`, "queue", day},
			{"audit", `(at, subject, operator, action) VALUES ($1, $2, '', '')`, "subject", 400 * day},
		} {
			insert := `INSERT INTO ` + db.table(records.table) + records.row
			db.exec(insert, db.ago(records.retention+time.Hour), "old")
			db.exec(insert, db.ago(records.retention-time.Hour), "young")

			swept, err := store.SweepEnvelopes(t.Context(), 10)
			require.NoError(t, err)
			assert.Equal(t, 1, swept, records.table)
			assert.Equal(t, 1, db.count(records.table+` WHERE `+records.label+` = 'young'`), records.table)
		}
	})
}

// It waits for the middle of a minute, so it takes one store: internal/queue tests the measuring on both.
func TestARunningBusRecordsTheLevelsOfItsQueues(t *testing.T) {
	t.Parallel()
	db := databases["sqlite"](t)
	b := db.instanceWith(bus.Options{Queues: map[string]bus.QueueOptions{"mail": {SendOnly: true}}}, handlers.Command(ignore[job], handlers.Queue("mail")))
	for range 2 {
		require.NoError(t, b.Send(t.Context(), job{}))
	}

	testbus.EventuallyWithin(t, 3*time.Minute, "a level is recorded", func() bool {
		return db.count(`queue_levels WHERE queue = 'mail' AND ready = 2`) > 0
	})
}
