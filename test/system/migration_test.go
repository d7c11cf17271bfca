package system

import (
	"flag"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var storedRows = flag.Int("rows", 2000, "how many claims, and how many envelopes, the store holds when it is migrated under traffic")

// These add $1 finished claims, and $1 envelopes that are due in a year.
var fillers = map[string][]string{
	"postgres": {`
		INSERT INTO gulo.claims
		SELECT n, now(), now() + '1 day', now() + '1 day', '1 day', 2, false, gulo.slot_of(id), id, 'acme', 'ann', 'filler', n::text, id, repeat('r', 100)::bytea
		FROM generate_series(1, $1::int) AS n, sha256(int4send(n)) AS id`, `
		INSERT INTO gulo.envelopes (visible_at, blocked, queue, group_key, name, handler, message_id, ticket, envelope)
		SELECT now() + '1 year' + n * interval '1ms', false, 'default', '', 'filler', 'payments.paid/default', n::text, '', repeat('e', 300)::bytea
		FROM generate_series(1, $1::int) AS n`,
	},
	"sqlite": {`
		WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $1)
		INSERT INTO gulo_claims (id, token, state, at_most_once, window_span, claimed_at, expires_at, tenant, caller, operation, client_key, reply)
		SELECT CAST(format('%040d', n) AS BLOB), n, 2, 0, 86400e6, unixepoch() * 1e6, unixepoch('now', '1 day') * 1e6, 'acme', 'ann', 'filler', n, zeroblob(100)
		FROM numbers`, `
		WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $1)
		INSERT INTO gulo_envelopes (queue, blocked, due_at, name, handler, message_id, group_key, ticket, envelope)
		SELECT 'default', 0, unixepoch('now', '1 year') * 1e6 + n, 'filler', 'payments.paid/default', n, '', '', zeroblob(300)
		FROM numbers`,
	},
}

// traffic is payments from several callers, none of which retries.
type traffic struct {
	deployment
	callers  sync.WaitGroup
	stopped  atomic.Bool
	payments atomic.Int64

	mu      sync.Mutex
	slowest time.Duration
}

func (t *traffic) addCallers(to instance) {
	for range 2 {
		t.callers.Go(func() {
			for ; !t.stopped.Load(); time.Sleep(20 * time.Millisecond) {
				began := time.Now()
				got, err := to.pay(fmt.Sprint(t.payments.Add(1)))
				assert.NoError(t, err)
				assert.Equal(t, http.StatusOK, got.status, got.body)
				t.mu.Lock()
				t.slowest = max(t.slowest, time.Since(began))
				t.mu.Unlock()
			}
		})
	}
}

func (t *traffic) awaitMore() {
	enough := t.payments.Load() + 20
	t.await("more calls are made", func() bool { return t.payments.Load() >= enough })
}

func (t *traffic) stop() {
	t.stopped.Store(true)
	t.callers.Wait()
}

func (d deployment) migratesUnderTraffic() {
	d.start(releasedBuild).stopCleanly()
	for _, filler := range fillers[d.dialect] {
		d.execute(filler, *storedRows)
	}
	require.False(d, d.migrated())

	calls := &traffic{deployment: d}
	defer calls.stop()
	calls.addCallers(d.start(releasedBuild))
	calls.awaitMore()
	began := time.Now()
	calls.addCallers(d.start(mainBuild))
	d.await("the schema is migrated", d.migrated)
	took := time.Since(began)
	calls.awaitMore()
	calls.stop()

	d.Logf("%d rows of each kind: started and migrated in %s; %d calls, of which the slowest took %s", *storedRows, took, calls.payments.Load(), calls.slowest)
	d.expectEffects(int(calls.payments.Load()))
	assert.Equal(d, *storedRows, d.count(d.table("claims")+` WHERE operation = 'filler'`))
	assert.Equal(d, *storedRows, d.count(d.table("envelopes")+` WHERE name = 'filler'`))
}
