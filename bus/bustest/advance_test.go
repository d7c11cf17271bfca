package bustest_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/bus/bustest"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

type Ping struct{ N int }

func (Ping) MessageName() string { return "ping" }

var errDown = errors.New("the partner is down")

func succeed(context.Context, Ping) error { return nil }

// onEachStore gives test a bus with one handler.
func onEachStore(t *testing.T, queue bus.QueueOptions, handler func() handlers.Handler, test func(*testing.T, *bustest.Bus)) {
	t.Parallel()
	for _, name := range []string{"sqlite", "postgres"} {
		t.Run(name, func(t *testing.T) {
			options := bus.Options{Queues: map[string]bus.QueueOptions{"default": queue}, Telemetry: testbus.Quiet}
			if name == "postgres" {
				options.Store = bustest.Postgres(t, testenv.PostgresURL(t))
			}
			test(t, bustest.New(t, options, func(*bustest.Bus) handlers.Set { return handlers.Set{handler()} }))
		})
	}
}

func plain() handlers.Handler { return handlers.Command(succeed) }

func send(t *testing.T, b *bustest.Bus, count int, options ...bus.SendOption) bustest.Report {
	report := b.Track(func(ctx context.Context) (err error) {
		for n := range count {
			err = errors.Join(err, b.Send(ctx, Ping{n}, options...))
		}
		return err
	})
	require.NoError(t, report.Err)
	return report
}

// snippet:start advance
func TestAReminderComesTheNextDay(t *testing.T) {
	b := bustest.New(t, bus.Options{}, func(*bustest.Bus) handlers.Set { return handlers.Set{handlers.Command(succeed)} })
	require.NoError(t, b.Send(t.Context(), Ping{}, bus.Delay(24*time.Hour)))

	assert.Empty(t, b.Advance(23*time.Hour).Handled)
	assert.Len(t, b.Advance(time.Hour).Handled, 1)
}

// snippet:end

func TestAdvanceRunsEachRetryInItsTurn(t *testing.T) {
	failing := func() handlers.Handler {
		return handlers.Command(func(context.Context, Ping) error { return errDown },
			handlers.Retry(handlers.RetryRule{Attempts: 4, Delay: time.Hour, MaxDelay: time.Hour}))
	}
	onEachStore(t, bus.QueueOptions{}, failing, func(t *testing.T, b *bustest.Bus) {
		assert.Len(t, send(t, b, 1).Retried, 1)
		assert.Empty(t, b.Advance(time.Minute).Retried)
		report := b.Advance(4 * time.Hour)
		assert.Len(t, report.Retried, 2)
		assert.Len(t, report.Dead, 1)
	})
}

func TestAdvanceLetsARateRun(t *testing.T) {
	onEachStore(t, bus.QueueOptions{Rate: bus.Rate{Count: 10, Per: 10 * time.Hour}}, plain, func(t *testing.T, b *bustest.Bus) {
		assert.Len(t, send(t, b, 40).Handled, 5)
		assert.Len(t, b.Advance(20*time.Hour+time.Minute).Handled, 20)
	})
}

func TestAdvanceEndsWindowsAndExpiresMessages(t *testing.T) {
	guarded := func() handlers.Handler {
		return handlers.Command(succeed, handlers.Dedup(dedup.Deduplicated(dedup.Window(time.Hour), dedup.Optional())))
	}
	onEachStore(t, bus.QueueOptions{}, guarded, func(t *testing.T, b *bustest.Bus) {
		assert.Len(t, send(t, b, 1, bus.Key("k")).Handled, 1)
		b.Advance(50 * time.Minute)
		assert.Len(t, send(t, b, 1, bus.Key("k")).Refused, 1)
		b.Advance(11 * time.Minute)
		assert.Len(t, send(t, b, 1, bus.Key("k")).Handled, 1)

		send(t, b, 1, bus.Delay(10*time.Minute), bus.ExpireAt(time.Now().Add(20*time.Minute)))
		send(t, b, 1, bus.Delay(30*time.Minute), bus.ExpireAt(time.Now().Add(20*time.Minute)))
		report := b.Advance(time.Hour)
		assert.Len(t, report.Handled, 1)
		assert.Len(t, report.Discarded, 1)
	})
}

func TestADebouncedRunComesAfterTheQuietOrAtTheLimit(t *testing.T) {
	onEachStore(t, bus.QueueOptions{}, plain, func(t *testing.T, b *bustest.Bus) {
		var ranAfter []int
		for sends := 1; sends <= 16; sends++ {
			send(t, b, 1, bus.Debounce("n", time.Hour))
			for range b.Advance(45 * time.Minute).Handled {
				ranAfter = append(ranAfter, sends)
			}
		}
		assert.Equal(t, []int{14}, ranAfter, "ten hours after the first")
		assert.Len(t, b.Advance(15*time.Minute).Handled, 1)
		assert.Empty(t, b.Advance(24*time.Hour).Handled)
	})
}

func TestFewCallsReachAPartnerThatIsDownForTenMinutes(t *testing.T) {
	var (
		down  atomic.Bool
		calls atomic.Int64
	)
	partner := func() handlers.Handler {
		down.Store(true)
		calls.Store(0)
		return handlers.Command(func(context.Context, Ping) error {
			if down.Load() {
				calls.Add(1)
				return errDown
			}
			return nil
		}, handlers.Retry(handlers.RetryRule{Attempts: 2, Delay: time.Hour, MaxDelay: time.Hour}))
	}
	queue := bus.QueueOptions{Concurrency: 1, Breaker: bus.Breaker{Failures: 10, Pause: time.Minute}}
	onEachStore(t, queue, partner, func(t *testing.T, b *bustest.Bus) {
		send(t, b, 60)
		assert.Empty(t, b.Advance(10*time.Minute+time.Second).Dead)
		assert.EqualValues(t, 10+10, calls.Load())
		down.Store(false)
		assert.Len(t, b.Advance(2*time.Hour).Handled, 60)
	})
}

func TestTrackStartsABatchThatIsNotFull(t *testing.T) {
	batch := func() handlers.Handler {
		return handlers.Batch(func(context.Context, []Ping) error { return nil }, 100, time.Hour)
	}
	onEachStore(t, bus.QueueOptions{}, batch, func(t *testing.T, b *bustest.Bus) { assert.Len(t, send(t, b, 5).Handled, 5) })
}

func TestTrackObeysAPauseAtOnce(t *testing.T) {
	b := bustest.New(t, bus.Options{}, func(*bustest.Bus) handlers.Set { return handlers.Set{plain()} })
	operator, err := admin.New(admin.Options{Store: b.Store})
	require.NoError(t, err)
	require.NoError(t, operator.PauseQueue(t.Context(), "default"))
	assert.Empty(t, send(t, b, 3).Handled)
	assert.Empty(t, b.Advance(3*time.Hour).Handled)
	assert.Len(t, b.Track(func(ctx context.Context) error { return operator.ResumeQueue(ctx, "default") }).Handled, 3)
}

func TestParallelTestsHaveTablesOfTheirOwn(t *testing.T) {
	for _, name := range []string{"first", "second"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := testenv.PostgresURL(t)
			// snippet:start postgres
			store := bustest.Postgres(t, url)
			_, err := store.Pool().Exec(t.Context(), `CREATE TABLE pings (n integer PRIMARY KEY)`)
			require.NoError(t, err)
			b := bustest.New(t, bus.Options{Store: store}, func(*bustest.Bus) handlers.Set {
				return handlers.Set{handlers.Command(func(ctx context.Context, p Ping) error {
					return postgres.Defer(ctx, `INSERT INTO pings VALUES ($1)`, p.N)
				}, handlers.Transactional())}
			})
			// snippet:end
			assert.Len(t, send(t, b, 2).Handled, 2)
		})
	}
}
