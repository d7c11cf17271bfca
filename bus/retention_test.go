package bus_test

import (
	"errors"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

// scaled shrinks a load on SQLite, which the race detector slows many times over.
func (db *database) scaled(n int) int {
	build, _ := debug.ReadBuildInfo()
	if db.isPostgres() || !slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return n
	}
	return n / 50
}

func placeAll(t *testing.T, b *bus.Bus, prefix string, keys int) {
	t.Helper()
	const callers = 100
	require.NoError(t, errors.Join(atOnce(callers, func(i int) (err error) {
		for ; i < keys && err == nil; i += callers {
			_, err = placeRetried(t.Context(), b, prefix+strconv.Itoa(i))
		}
		return err
	})...))
}

func TestTwoSweepersDrainABacklogWhileItsKeysAreClaimedAgain(t *testing.T) {
	const reused = 300
	onEachStore(t, func(t *testing.T, db *database) {
		var runs counter
		h := handlers.Request(runs.handle, idempotent())
		unswept := db.instanceWith(bus.Options{Durability: durability.Options{SweepInterval: 1000 * time.Hour}}, h)
		placeAll(t, unswept, "", reused)

		locked, claims := 0, db.table("claims")
		if db.isPostgres() {
			db.exec(`UPDATE ` + claims + ` SET expires_at = '2000-01-01', sweep_at = '2000-01-01'::timestamptz + random() * interval '200000 s'`)
			db.exec(`INSERT INTO `+claims+` SELECT n, at, at, at, '1 h', 3, false, md5(n::text)::uuid, sha256(int8send(n)), '', '', 'old', n
				FROM generate_series(1, $1::int8) AS n, LATERAL (SELECT '2000-01-01'::timestamptz + n * interval '1 s' AS at) AS moment`, 200_000)
			_, err := db.begin().ExecContext(t.Context(), `SELECT FROM `+claims+` WHERE operation = 'old' AND token = 1 FOR UPDATE`)
			require.NoError(t, err)
			locked = 1
		} else {
			db.exec(`UPDATE `+claims+` SET expires_at = abs(random()) % $1`, db.scaled(200_000))
			db.exec(`WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < $1)
				INSERT INTO `+claims+` (id, state, at_most_once, window_span, claimed_at, expires_at, tenant, caller, operation, client_key)
				SELECT randomblob(40), 3, 0, 1, n, n, '', '', 'old', '' FROM series`, db.scaled(200_000))
		}

		sweeping := bus.Options{Durability: durability.Options{SweepInterval: 20 * time.Millisecond}}
		a, b := db.instanceWith(sweeping, h), db.instanceWith(sweeping, h)
		placeAll(t, a, "", reused)
		testbus.Eventually(t, "the backlog drains", func() bool {
			time.Sleep(100 * time.Millisecond) // counting is costly
			return db.count("claims") == reused+locked
		})
		placeAll(t, b, "", reused)
		assert.EqualValues(t, 2*reused, runs.Load(), "a live claim was swept")
	})
}

// It measures the whole process, so it runs alone.
func TestRowsHeapAndGoroutinesReturnToTheBaselineAfterManyKeys(t *testing.T) {
	heap := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	for name, create := range databases {
		t.Run(name, func(t *testing.T) {
			var runs counter
			db := create(t)
			b := db.instanceWith(bus.Options{Durability: durability.Options{SweepInterval: 200 * time.Millisecond}},
				handlers.Request(runs.handle, idempotent(dedup.Window(time.Second))))
			placeAll(t, b, "warm", 200)
			goroutines, bytes := runtime.NumGoroutine(), heap()

			placeAll(t, b, "", db.scaled(50_000))
			db.awaitNo("claims")
			// Connection pools may have grown. Keeping 50,000 IDs alone would take 2 MB.
			testbus.Eventually(t, "the baseline", func() bool { return runtime.NumGoroutine() <= goroutines+10 && heap() < bytes+1<<20 })
			assert.EqualValues(t, 200+db.scaled(50_000), runs.Load())
		})
	}
}
