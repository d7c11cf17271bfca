package together

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func TestStepsAndBatchesWithClaimsInRedisDropRepeatsAndAreWarnedOf(t *testing.T) {
	t.Parallel()
	claims, err := redis.Open(redis.Options{URL: "redis://" + testenv.Redis(t)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, patiently(claims.Close)) })
	var log testbus.Log
	s := postgresSite(t)
	b := s.instance(bus.Options{ClaimStore: claims, Telemetry: log.Telemetry()})
	books := ledgerSaga(b, deferring, deferring, handlers.Dedup(dedup.Deduplicated()))
	byName := dedup.Deduplicated(dedup.KeyFrom(func(j job) string { return j.Name }))
	s.start(b, append(books.Handlers(), handlers.Batch(func(ctx context.Context, jobs []job) error {
		for _, j := range jobs {
			if err := deferring(ctx, j.Name); err != nil {
				return err
			}
		}
		return nil
	}, 4, 10*time.Millisecond, handlers.Dedup(byName)))...)

	// The steps come before their start, and a message that is parked must leave its key free.
	for range 2 {
		require.NoError(t, b.Send(t.Context(), entered{Ledger: "a", Name: "one", Row: "one"}, bus.Key("one")))
		require.NoError(t, b.Send(t.Context(), job{Name: "sent one"}))
	}
	require.NoError(t, b.Send(t.Context(), job{Name: poison}))
	testbus.Eventually(t, "a step is parked", func() bool {
		var instances int
		return s.db.QueryRow(`SELECT count(*) FROM sagas`).Scan(&instances) == nil && instances > 0
	})
	require.NoError(t, b.Send(t.Context(), opened{"a"}))

	testbus.Eventually(t, "the step has run", func() bool { return len(s.effects()) >= 3 })
	s.settlesOn("first one", "one", "sent one")
	testbus.DeadLetters(t, s.store, 1)
	warnings := log.With("claims are kept apart")
	require.Len(t, warnings, 2)
	assert.Contains(t, warnings[0], "handler=jobs.run")
	assert.Contains(t, warnings[1], "handler=ledger.entered")
}
