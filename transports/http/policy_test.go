package gulohttp_test

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/manifest"
	gulohttp "github.com/gulobus/gulo/transports/http"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

// eachPlacement runs test for a policy on a typed route, on its handler, on a plain route and in the middleware.
func eachPlacement(t *testing.T, test func(t *testing.T, place func(*testing.T, *bus.Bus, *testbus.Script, dedup.Policy) client)) {
	for _, name := range []string{"route", "handler", "plain route", "ServeMux"} {
		t.Run(name, func(t *testing.T) { test(t, placements[name]) })
	}
}

func TestFiftyRepeatsOnTwoInstancesWaitForOneRun(t *testing.T) {
	eachPlacement(t, func(t *testing.T, place func(*testing.T, *bus.Bus, *testbus.Script, dedup.Policy) client) {
		stores, script := testbus.SharedPostgres(t, 2), testbus.NewScript()
		var instances []client
		for _, store := range stores {
			instances = append(instances, place(t, testbus.New(t, bus.Options{Store: store}), script, dedup.Idempotent(dedup.Wait(testbus.Patience))))
		}
		var sent atomic.Int32
		answers := make(chan answer, 51)
		send := func(c client) {
			a, err := c.try(countingSends(t.Context(), &sent), "POST /notes", `{"step":"wait"}`)
			assert.NoError(t, err)
			answers <- a
		}
		var calls sync.WaitGroup
		calls.Go(func() { send(instances[0]) })
		testbus.Receive(t, script.Entered)
		for i := range 50 {
			calls.Go(func() { send(instances[i%2]) })
		}
		testbus.Eventually(t, "all are sent", func() bool { return sent.Load() == 51 })
		assert.Never(t, func() bool { return len(answers) > 0 }, 200*time.Millisecond, 10*time.Millisecond, "a repeat did not wait")
		script.Proceed <- struct{}{}
		calls.Wait()

		replays := 0
		for range 51 {
			a := <-answers
			assert.Equal(t, []any{201, "/notes/1", `{"text":"run 1 for ann"}` + "\n"}, []any{a.status, a.header.Get("Location"), a.body})
			if a.replayed {
				replays++
			}
		}
		assert.Equal(t, []int{1, 50}, []int{int(script.Runs.Load()), replays})
	})
}

func countingSends(ctx context.Context, sent *atomic.Int32) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { sent.Add(1) }})
}

func TestAWaitEndsAtItsLimit(t *testing.T) {
	eachPlacement(t, func(t *testing.T, place func(*testing.T, *bus.Bus, *testbus.Script, dedup.Policy) client) {
		script, first := testbus.NewScript(), make(chan answer)
		c := place(t, testbus.New(t, bus.Options{}), script, dedup.Idempotent(dedup.Wait(20*time.Millisecond)))
		go func() { first <- c.step("wait") }()
		testbus.Receive(t, script.Entered)
		assert.ErrorIs(t, c.step("wait").problem, dedup.ErrInFlight)
		script.Proceed <- struct{}{}
		assert.Equal(t, 201, testbus.Receive(t, first).status)
	})
}

// hangUp sends a "wait", and closes the connection once it runs.
func (c client) hangUp(entered <-chan struct{}) {
	ctx, cancel := context.WithCancel(c.t.Context())
	gone := make(chan error)
	go func() {
		_, err := c.try(ctx, "POST /notes", `{"step":"wait"}`)
		gone <- err
	}()
	testbus.Receive(c.t, entered)
	cancel()
	require.ErrorIs(c.t, testbus.Receive(c.t, gone), context.Canceled)
}

func TestDetachedWorkOutlivesItsClient(t *testing.T) {
	eachPlacement(t, func(t *testing.T, place func(*testing.T, *bus.Bus, *testbus.Script, dedup.Policy) client) {
		script := testbus.NewScript()
		c := place(t, testbus.New(t, bus.Options{}), script, dedup.Idempotent(dedup.Detach(), dedup.Wait(testbus.Patience)))
		c.hangUp(script.Entered)
		retried := make(chan answer, 1)
		go func() { retried <- c.step("wait") }()
		assert.Never(t, func() bool { return script.Runs.Load() > 1 }, 200*time.Millisecond, 10*time.Millisecond, "the first run was canceled")
		script.Proceed <- struct{}{}
		retry := testbus.Receive(t, retried)
		assert.True(t, retry.replayed)
		assert.JSONEq(t, `{"text":"run 1 for ann"}`, retry.body)
	})
}

func TestCallersShareAKeyAcrossCallersButMustStillBeKnown(t *testing.T) {
	eachPlacement(t, func(t *testing.T, place func(*testing.T, *bus.Bus, *testbus.Script, dedup.Policy) client) {
		script := testbus.NewScript()
		c := place(t, testbus.New(t, bus.Options{}), script, dedup.Idempotent(dedup.AcrossCallers()))
		first, other := c.step("ok"), c.step("ok", "Caller", "other")
		assert.Equal(t, []any{first.body, true}, []any{other.body, other.replayed})
		c.step("ok", "Caller", "forged").is(t, 401, nil)
		c.step("ok", "Caller", "").is(t, 401, nil)
		assert.EqualValues(t, 1, script.Runs.Load())
	})
}

func TestARenamedRouteKeepsItsKeysUnderAScope(t *testing.T) {
	store, script := testbus.SQLite(t), testbus.NewScript()
	before := placements["route"](t, testbus.New(t, bus.Options{Store: store}), script, dedup.Deduplicated())
	require.Equal(t, 201, before.step("ok").status)

	b, scoped := testbus.New(t, bus.Options{Store: store}), dedup.Deduplicated(dedup.Scope("POST /notes"))
	b.Register(noteHandler(script, handlers.Transactional()))
	after := serve(t, b, gulohttp.Post[note, receipt]("/v2/notes", gulohttp.Dedup(scoped)), gulohttp.Handle("PUT /plain", plainNotes(script), gulohttp.Dedup(scoped)))
	own := mount(t, middleware(t, testbus.New(t, bus.Options{Store: store}), "POST /own", scoped, httpdedup.Options{})(plainNotes(script)))
	after.do("POST /v2/notes", `{"step":"ok"}`).is(t, 409, dedup.ErrDuplicate)
	after.do("PUT /plain", `{"step":"ok"}`).is(t, 409, dedup.ErrDuplicate)
	own.do("POST /own", `{"step":"ok"}`).is(t, 409, dedup.ErrDuplicate)

	assert.Equal(t, 200, after.do("POST /v2/notes", `{"step":"ok"}`, keyHeader, "new").status)
	before.step("ok", keyHeader, "new").is(t, 409, dedup.ErrDuplicate)
	assert.EqualValues(t, 2, script.Runs.Load())
	for _, operation := range b.Manifest().Operations {
		if operation.Name == "POST /v2/notes" {
			assert.Equal(t, manifest.ExactlyOnce, operation.Guarantee)
		}
	}
}

func TestARouteThatSealsItsClaimRunsOnceWhateverItAnswers(t *testing.T) {
	endings := map[string]func(http.ResponseWriter){
		"500":   func(w http.ResponseWriter) { w.WriteHeader(http.StatusInternalServerError) },
		"panic": func(http.ResponseWriter) { panic("secret") },
		"201":   func(w http.ResponseWriter) { w.WriteHeader(http.StatusCreated) },
	}
	store, pool := testbus.PostgresWithPool(t)
	var commits atomic.Int32
	route := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := pgx.BeginFunc(r.Context(), pool, func(tx pgx.Tx) error {
			err := store.Seal(r.Context(), tx)
			if err == nil && r.Header.Get("Roll-Back") != "" {
				return testbus.ErrSecret
			}
			return err
		})
		if err != nil {
			httpdedup.Fail(w, r, err)
			return
		}
		commits.Add(1)
		endings[r.Header.Get("Ending")](w)
	})
	policy := dedup.Idempotent(dedup.SealedByRoute())
	clients := map[string]client{
		"plain route": serve(t, testbus.New(t, bus.Options{Store: store}), gulohttp.Handle("POST /notes", route, gulohttp.Dedup(policy))),
		"middleware":  mount(t, middleware(t, testbus.New(t, bus.Options{Store: store}), "POST /notes", policy, httpdedup.Options{})(route)),
	}
	for name, c := range clients {
		for ending := range endings {
			commits.Store(0)
			c.step("ok", keyHeader, name+ending, "Roll-Back", "yes").is(t, 500, nil)
			first, again := c.step("ok", keyHeader, name+ending, "Ending", ending), c.step("ok", keyHeader, name+ending, "Ending", "201")
			if ending == "201" {
				assert.Equal(t, []any{201, 201, true}, []any{first.status, again.status, again.replayed}, name)
			} else {
				assert.Equal(t, 500, first.status)
				assert.ErrorIs(t, again.problem, dedup.ErrReplyUnavailable, "%s, %s", name, ending)
			}
			assert.EqualValues(t, 1, commits.Load(), "%s, %s", name, ending)
		}
	}
}
