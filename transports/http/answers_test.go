package gulohttp_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

const keyHeader = "Idempotency-Key"

type scenario struct {
	policy dedup.Policy
	runs   int32
	play   func(*testing.T, client, *testbus.Script)
}

func failsThenRuns(step string, status int) scenario {
	return scenario{dedup.Idempotent(), 2, func(t *testing.T, c client, _ *testbus.Script) {
		c.step(step).is(t, status, nil)
		assert.Equal(t, http.StatusCreated, c.step(step).status)
	}}
}

func whileRunning(policy dedup.Policy, repeat func(*testing.T, client)) scenario {
	return scenario{policy, 1, func(t *testing.T, c client, script *testbus.Script) {
		first := make(chan answer, 1)
		go func() { first <- c.step("wait") }()
		testbus.Receive(t, script.Entered)
		repeat(t, c)
		script.Proceed <- struct{}{}
		assert.Equal(t, http.StatusCreated, testbus.Receive(t, first).status)
	}}
}

func inFlight(t *testing.T, c client) {
	assert.Equal(t, "1", c.step("wait").is(t, 409, dedup.ErrInFlight).header.Get("Retry-After"))
}

var scenarios = map[string]scenario{
	"a missing or malformed key": {dedup.Deduplicated(), 0, func(t *testing.T, c client, _ *testbus.Script) {
		for _, blank := range []string{"", " ", `""`} {
			c.step("ok", keyHeader, blank).is(t, 400, dedup.ErrKeyMissing)
		}
		for _, bad := range []string{strings.Repeat("k", 10_000), "\xff", "a\tb", `"open`} {
			c.step("ok", keyHeader, bad).is(t, 400, dedup.ErrKeyInvalid)
		}
		c.step("ok", keyHeader, "a", keyHeader, "b").is(t, 400, dedup.ErrKeyInvalid)
	}},
	"an optional key": {dedup.Deduplicated(dedup.Optional()), 2, func(t *testing.T, c client, _ *testbus.Script) {
		assert.NotEqual(t, c.step("ok", keyHeader, "").body, c.step("ok", keyHeader, "").body)
	}},
	"a duplicate, under a header of its own": {dedup.Deduplicated(dedup.Header("x-request-id")), 1, func(t *testing.T, c client, _ *testbus.Script) {
		assert.Equal(t, http.StatusCreated, c.step("ok", "X-Request-Id", "é").status)
		c.step("another payload", "x-REQUEST-id", `"é"`).is(t, 409, dedup.ErrDuplicate)
	}},
	"a replay, however the request is spelt": {dedup.Idempotent(), 1, func(t *testing.T, c client, _ *testbus.Script) {
		first := c.do("POST /notes?a=1&b=2", `{"step":"é","number":10,"tags":{"a":"1","b":"2"}}`)
		assert.False(t, first.replayed)
		again := c.do("POST /notes?b=2&a=1", "\uFEFF{\r\n \"tags\": {\"b\":\"2\",\"a\":\"1\"}, \"number\": 10,\r\n \"step\": \"\\u00e9\"}\r\n",
			"content-type", "Application/JSON; charset=UTF-8", "idempotency-key", ` "k" `)
		assert.True(t, again.replayed, again.body)
		assert.Equal(t, []any{201, first.body, "/notes/1", first.header.Get("Content-Type")},
			[]any{again.status, again.body, again.header.Get("Location"), again.header.Get("Content-Type")})
	}},
	"another payload is another request": {dedup.Idempotent(), 2, func(t *testing.T, c client, _ *testbus.Script) {
		c.do("POST /notes", `{"step":"ok","number":9007199254740992}`)
		assert.False(t, c.do("POST /notes", `{"step":"ok","number":9007199254740993}`).replayed)
	}},
	"a changed payload, where that is rejected": {dedup.Idempotent(dedup.RejectChangedPayload()), 1, func(t *testing.T, c client, _ *testbus.Script) {
		c.step("ok")
		c.step("changed").is(t, 422, dedup.ErrKeyReused)
	}},
	"callers are kept apart": {dedup.Idempotent(), 2, func(t *testing.T, c client, _ *testbus.Script) {
		c.step("ok")
		assert.Contains(t, c.step("ok", "Caller", "bob").body, "run 2 for bob")
		c.step("ok", "Caller", "").is(t, 401, nil)
		c.step("ok", "Caller", "forged").is(t, 401, nil)
	}},
	"a reply too large to store": {dedup.Idempotent(), 1, func(t *testing.T, c client, _ *testbus.Script) {
		name := strings.Repeat("n", 2000)
		assert.Contains(t, c.step("ok", "Caller", name).body, name)
		c.step("ok", "Caller", name).is(t, 409, dedup.ErrReplyUnavailable)
	}},
	"a body too large": {dedup.Idempotent(), 0, func(t *testing.T, c client, _ *testbus.Script) {
		assert.Contains(t, c.step(strings.Repeat("x", 4<<20)).is(t, 413, nil).body, "BODY_TOO_LARGE")
	}},
	"a failure at most once": {dedup.Idempotent(dedup.AtMostOnce()), 1, func(t *testing.T, c client, _ *testbus.Script) {
		c.step("secret").is(t, 500, nil)
		c.step("secret").is(t, 409, dedup.ErrOutcomeUnknown)
	}},
	"a kept failure": {dedup.Idempotent(), 1, func(t *testing.T, c client, _ *testbus.Script) {
		assert.Equal(t, c.step("keep").is(t, 403, nil).body, c.step("keep").body)
	}},
	"a client that leaves": {dedup.Deduplicated(), 2, func(t *testing.T, c client, script *testbus.Script) {
		ctx, leave := context.WithCancel(t.Context())
		go func() { _, _ = c.try(ctx, "POST /notes", `{"step":"wait"}`) }()
		testbus.Receive(t, script.Entered)
		leave()
		testbus.Eventually(t, "the key is free", func() bool { return !errors.Is(c.step("ok").problem, dedup.ErrInFlight) })
	}},
	"a coded error, then a retry":     failsThenRuns("fail", 404),
	"an uncoded error, then a retry":  failsThenRuns("secret", 500),
	"a panic, then a retry":           failsThenRuns("panic", 500),
	"a running duplicate":             whileRunning(dedup.Deduplicated(), inFlight),
	"a running idempotent request":    whileRunning(dedup.Idempotent(), inFlight),
	"a changed payload while running": whileRunning(dedup.Idempotent(dedup.RejectChangedPayload()), func(t *testing.T, c client) { c.step("changed").is(t, 422, dedup.ErrKeyReused) }),
}

func TestAnswersAreTheSameWhereverThePolicySits(t *testing.T) {
	for placement, guard := range placements {
		t.Run(placement, func(t *testing.T) {
			t.Parallel()
			store := testbus.SQLite(t)
			for name, s := range scenarios {
				t.Run(name, func(t *testing.T) {
					script := testbus.NewScript()
					c := guard(t, testbus.New(t, bus.Options{Store: store, Durability: durability.Options{Lease: time.Hour, MaxReplyBytes: 1000}}), script, s.policy)
					_, err := store.DB().Exec(`DELETE FROM gulo_claims`)
					require.NoError(t, err)
					s.play(t, c, script)
					assert.Equal(t, s.runs, script.Runs.Load())
				})
			}
			t.Run("the store is down", func(t *testing.T) {
				store, proxy := testbus.Postgres(t)
				script := testbus.NewScript()
				c := guard(t, testbus.New(t, bus.Options{Store: store}), script, dedup.Idempotent())
				proxy.Refuse()
				proxy.Cut()
				assert.Equal(t, "1", c.step("ok").is(t, 503, dedup.ErrStoreUnavailable).header.Get("Retry-After"))
				assert.Zero(t, script.Runs.Load())
				proxy.Resume()
				testbus.Eventually(t, "the retry runs", func() bool { return c.step("ok").status == http.StatusCreated })
				assert.EqualValues(t, 1, script.Runs.Load())
			})
		})
	}
}
