package gulohttp_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	gulohttp "github.com/gulobus/gulo/transports/http"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

// fragileReply calls a hook while it is encoded.
type fragileReply struct{ hook func(string) }

func (f fragileReply) MarshalJSON() ([]byte, error) {
	f.hook("MarshalJSON")
	return []byte(`{}`), nil
}

func TestAPanicInAnyHookIsLoggedOnceAndNeverDoublesTheWork(t *testing.T) {
	// Each hook, and whether the work has been done when it runs.
	for hook, workStands := range map[string]bool{
		"Caller": false, "Verify": false, "Key": false, "Bind": false, "Authorize": false, "handler": false, "MapError": false,
		"Location": true, "MarshalJSON": true,
	} {
		for name, transaction := range map[string][]handlers.Option{"plain": nil, "transactional": {handlers.Transactional()}} {
			t.Run(hook+"/"+name, func(t *testing.T) {
				var log testbus.Log
				var mended atomic.Bool
				var done atomic.Int32
				reach := func(reached string) {
					if reached == hook && !mended.Load() {
						panic("secret panic")
					}
				}
				b := testbus.New(t, bus.Options{Telemetry: log.Telemetry()})
				b.Register(handlers.Request(func(context.Context, note) (fragileReply, error) {
					reach("handler")
					if hook == "MapError" && !mended.Load() {
						return fragileReply{}, errors.New("uncoded")
					}
					done.Add(1)
					return fragileReply{reach}, nil
				}, append(transaction, handlers.Authorize(func(context.Context, note) error { reach("Authorize"); return nil }))...))
				c, err := start(t, b, gulohttp.Options{
					Caller:   func(r *http.Request) (message.Caller, error) { reach("Caller"); return callerOf(r) },
					MapError: func(error) *message.Error { reach("MapError"); return nil },
				}, gulohttp.Post[note, fragileReply]("/notes", gulohttp.Dedup(dedup.Idempotent()),
					gulohttp.Verify(func(*http.Request, []byte) error { reach("Verify"); return nil }),
					gulohttp.Key(func(*http.Request, []byte) (string, error) { reach("Key"); return "k", nil }),
					gulohttp.Bind(func(_ context.Context, in struct{ Body note }) (note, error) { reach("Bind"); return in.Body, nil }),
					gulohttp.Location(func(fragileReply) string { reach("Location"); return "/" })))
				require.NoError(t, err)

				c.step("ok").is(t, 500, nil)
				assert.Len(t, log.With("secret panic"), 1)
				mended.Store(true)
				if retry := c.step("ok"); workStands {
					assert.ErrorIs(t, retry.problem, dedup.ErrReplyUnavailable)
				} else {
					assert.Equal(t, 200, retry.status)
				}
				assert.EqualValues(t, 1, done.Load())
			})
		}
	}
}

func TestAPanicBehindTheMiddlewareIsLoggedOnceAndFreesTheKey(t *testing.T) {
	b := testbus.New(t, bus.Options{})
	require.NoError(t, b.Start(t.Context()))
	for _, hook := range []string{"Caller", "Verify", "Key", "route"} {
		var log testbus.Log
		reach := func(r *http.Request, reached string) {
			if r.Header.Get("Panic-In") == reached {
				panic("secret panic")
			}
		}
		guard, err := httpdedup.Middleware(b.Engine(), "POST /notes", dedup.Idempotent(), httpdedup.Options{
			Caller: func(r *http.Request) (message.Caller, error) { reach(r, "Caller"); return callerOf(r) },
			Verify: func(r *http.Request, _ []byte) error { reach(r, "Verify"); return nil },
			Key:    func(r *http.Request, _ []byte) (string, error) { reach(r, "Key"); return hook, nil },
			Logger: log.Telemetry().Logger,
		})
		require.NoError(t, err)
		c := mount(t, guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusCreated)
			reach(r, "route")
		})))
		c.step("ok", "Panic-In", hook).is(t, 500, nil)
		assert.Len(t, log.With("secret panic"), 1, hook)
		retry := c.step("ok")
		assert.Equal(t, []any{201, false}, []any{retry.status, retry.replayed}, hook)
	}
}

func TestAMountedServerRunsNothingOutsideItsBusesLife(t *testing.T) {
	for _, starts := range []bool{true, false} {
		b, script := testbus.New(t, bus.Options{}), testbus.NewScript()
		b.Register(noteHandler(script))
		if !starts {
			gulohttp.NewServer(b, gulohttp.Options{Addr: "127.0.0.1:-1"})
		}
		server, guarded := gulohttp.NewServer(b, gulohttp.Options{DisableListener: true}), gulohttp.Dedup(dedup.Deduplicated())
		server.Register(gulohttp.Post[note, receipt]("/unguarded"), gulohttp.Post[note, receipt]("/guarded", guarded),
			gulohttp.Enqueue[note]("/later"), gulohttp.Handle("POST /plain", plainNotes(script), guarded))
		guard, err := httpdedup.Middleware(b.Engine(), "POST /own", dedup.Deduplicated(), httpdedup.Options{Logger: testbus.Quiet.Logger})
		require.NoError(t, err)
		router := http.NewServeMux()
		router.Handle("/", server)
		router.Handle("/own", guard(plainNotes(script)))
		c := mount(t, router)
		allRefused := func() {
			t.Helper()
			for _, path := range []string{"/unguarded", "/guarded", "/later", "/plain", "/own"} {
				c.do("POST "+path, `{"step":"ok"}`).is(t, 503, nil)
			}
			assert.Equal(t, 503, c.do("GET /readyz", "").status)
		}

		allRefused()
		require.Equal(t, starts, b.Start(t.Context()) == nil)
		assert.Panics(t, func() { server.Register(gulohttp.Post[note, receipt]("/late")) })
		if starts {
			require.NoError(t, b.Stop(t.Context()))
		}
		allRefused()
		assert.Zero(t, script.Runs.Load())
	}
}
