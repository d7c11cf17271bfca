package gulohttp_test

import (
	"context"
	"io"
	"net/http"
	"strings"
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

// webhooks are the ways to receive signed events at POST /notes, with the key in their bodies.
var webhooks = map[string]func(*testing.T, *bus.Bus, *testbus.Script) client{
	"route": func(t *testing.T, b *bus.Bus, script *testbus.Script) client {
		b.Register(noteHandler(script))
		return serve(t, b, gulohttp.Post[note, receipt]("/notes", gulohttp.Dedup(dedup.Idempotent()), gulohttp.AllowUnknownMembers(),
			gulohttp.Caller(provider), gulohttp.Verify(checkSignature), gulohttp.Key(eventID)))
	},
	"handler": func(t *testing.T, b *bus.Bus, script *testbus.Script) client {
		b.Register(noteHandler(script, handlers.Dedup(dedup.Idempotent())))
		return serve(t, b, gulohttp.Post[note, receipt]("/notes", gulohttp.AllowUnknownMembers(),
			gulohttp.Caller(provider), gulohttp.Verify(checkSignature), gulohttp.Key(eventID)))
	},
	"plain route": func(t *testing.T, b *bus.Bus, script *testbus.Script) client {
		return serve(t, b, gulohttp.Handle("POST /notes", plainNotes(script), gulohttp.Dedup(dedup.Idempotent()),
			gulohttp.Caller(provider), gulohttp.Verify(checkSignature), gulohttp.Key(eventID)))
	},
	"middleware": func(t *testing.T, b *bus.Bus, script *testbus.Script) client {
		require.NoError(t, b.Start(t.Context()))
		guard, err := httpdedup.Middleware(b.Engine(), "POST /notes", dedup.Idempotent(),
			httpdedup.Options{Caller: provider, Verify: checkSignature, Key: eventID, Logger: testbus.Quiet.Logger})
		require.NoError(t, err)
		return mount(t, guard(plainNotes(script)))
	},
}

func TestAWebhookIsVerifiedBeforeItsKeyIsClaimed(t *testing.T) {
	for name, place := range webhooks {
		t.Run(name, func(t *testing.T) {
			script := testbus.NewScript()
			c := place(t, testbus.New(t, bus.Options{}), script)
			// The server's own Caller refuses "forged", and must not be asked.
			signed := func(body string) answer {
				return c.do("POST /notes", body, "Signature", sign(body), "Caller", "forged")
			}
			const event = " {\"id\" : \"evt_1\",\r\n\"step\": \"ok\", \"extra\": {\"a\": [1]}}\n"

			c.do("POST /notes", event).is(t, 401, nil)
			c.do("POST /notes", event, "Signature", sign(strings.TrimSpace(event))).is(t, 401, nil)
			c.do("POST /notes", "{malformed").is(t, 401, nil)
			assert.Zero(t, script.Runs.Load())

			first, again := signed(event), signed(event)
			assert.JSONEq(t, `{"text":"run 1 for provider"}`, first.body)
			assert.Equal(t, []any{first.body, true}, []any{again.body, again.replayed})
			c.do("POST /notes", event, "Signature", "00").is(t, 401, nil)

			assert.JSONEq(t, `{"text":"run 2 for provider"}`, signed(`{"id":"evt_2","step":"ok"}`).body, "the header's key, the same each time, is ignored")
			assert.NotContains(t, signed(`{"step":"ok"}`).is(t, 400, dedup.ErrKeyMissing).body, keyHeader)
			signed(`{"id":7,"step":"ok"}`).is(t, 400, dedup.ErrKeyInvalid)
			signed(`{"id":"`+strings.Repeat("k", 5000)+`","step":"ok"}`).is(t, 400, dedup.ErrKeyInvalid)
			assert.EqualValues(t, 2, script.Runs.Load())
		})
	}
}

func TestVerifySeesTheBytesThatWereSentAndLeavesThemToTheRoute(t *testing.T) {
	const body = "\xef\xbb\xbf{ \"step\":\"\\u006fk\" }"
	b := testbus.New(t, bus.Options{})
	b.Register(noteHandler(testbus.NewScript()))
	readsItself := gulohttp.Verify(func(r *http.Request, _ []byte) error {
		read, _ := io.ReadAll(r.Body)
		return checkSignature(r, read)
	})
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	c, err := start(t, b, gulohttp.Options{MaxBodyBytes: 100}, gulohttp.Post[note, receipt]("/notes", readsItself), gulohttp.Handle("/echo", echo, readsItself))
	require.NoError(t, err)

	assert.Equal(t, 200, c.do("POST /notes", body, "Signature", sign(body)).status)
	assert.Equal(t, body, c.do("POST /echo", body, "Signature", sign(body)).body)
	for _, route := range []string{"POST /echo", "GET /echo", "OPTIONS /echo", "PURGE /echo"} {
		c.do(route, "").is(t, 401, nil)
	}
	long := strings.Repeat(" ", 101)
	c.do("POST /notes", long, "Signature", sign(long)).is(t, 413, nil)
	c.do("POST /echo", long, "Signature", sign(long)).is(t, 413, nil)
}

func TestAWebhooksKeyCanComeFromItsProvidersHeader(t *testing.T) {
	b, script := testbus.New(t, bus.Options{}), testbus.NewScript()
	b.Register(noteHandler(script))
	c := serve(t, b, gulohttp.Post[note, receipt]("/notes", gulohttp.Caller(provider),
		gulohttp.Dedup(dedup.Deduplicated(dedup.Header("Webhook-Id"))), gulohttp.DuplicateStatus(http.StatusOK)))
	assert.Contains(t, c.step("ok").is(t, 400, dedup.ErrKeyMissing).body, "Webhook-Id")
	for _, id := range []string{"1", "2", "1"} {
		assert.Equal(t, 200, c.step("ok", "Webhook-Id", id).status)
	}
	assert.EqualValues(t, 2, script.Runs.Load())
}

func TestAKeyThatNoPolicyTakesFailsStartUp(t *testing.T) {
	b := testbus.New(t, bus.Options{})
	b.Register(noteHandler(testbus.NewScript()))
	_, err := start(t, b, gulohttp.Options{},
		gulohttp.Post[note, receipt]("/typed", gulohttp.Key(eventID), gulohttp.RedirectsSucceed()),
		gulohttp.Handle("/plain", http.NotFoundHandler(), gulohttp.Key(eventID)))
	require.Error(t, err)
	for _, want := range []string{"/typed: it has a Key", "/plain: it has a Key", "RedirectsSucceed is for routes made by Handle"} {
		assert.ErrorContains(t, err, want)
	}
}

func TestEnqueueRefusesAKeyThatWouldDoomItsMessage(t *testing.T) {
	var handled chan string
	record := func(_ context.Context, n note) error {
		handled <- n.Step
		return nil
	}
	fromStep := dedup.KeyFrom(func(n note) string { return n.Step })
	cases := map[string]struct {
		set     handlers.Set
		refuses bool
	}{
		"command":          {handlers.Set{handlers.Command(record, handlers.Dedup(dedup.Deduplicated()))}, true},
		"later subscriber": {handlers.Set{handlers.Event("a", record), handlers.Event("b", record, handlers.Dedup(dedup.Deduplicated()))}, true},
		"subscriber after one with its key in the message": {handlers.Set{
			handlers.Event("a", record, handlers.Dedup(dedup.Deduplicated(dedup.KeyFrom(func(n note) string { return "step " + n.Step })))),
			handlers.Event("b", record, handlers.Dedup(dedup.Deduplicated())),
		}, true},
		"key in message": {handlers.Set{handlers.Command(record, handlers.Dedup(dedup.Deduplicated(fromStep)))}, true},
		"optional":       {handlers.Set{handlers.Command(record, handlers.Dedup(dedup.Deduplicated(dedup.Optional())))}, false},
	}
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			handled = make(chan string, 4)
			b := testbus.New(t, bus.Options{})
			b.Register(test.set...)
			c := serve(t, b, gulohttp.Enqueue[note]("/notes"))
			keyless := c.step("", keyHeader, "")
			if test.refuses {
				keyless.is(t, 400, dedup.ErrKeyMissing)
			} else {
				assert.Equal(t, 202, keyless.status)
				assert.Empty(t, testbus.Receive(t, handled))
			}
			assert.Equal(t, 202, c.step("ok").status)
			for range test.set {
				assert.Equal(t, "ok", testbus.Receive(t, handled))
			}
		})
	}
}

func TestAFormPostedTwiceTakesEffectOnceWhereRedirectsSucceed(t *testing.T) {
	for _, status := range []int{301, 302, 303, 307, 308} {
		for _, succeeds := range []bool{false, true} {
			options := httpdedup.Options{RedirectsSucceed: succeeds, Key: func(r *http.Request, _ []byte) (string, error) { return r.PostFormValue("token"), nil }}
			c, runs := counted(t, dedup.Idempotent(), options, func(w http.ResponseWriter, r *http.Request) {
				http.Redirect(w, r, "/orders/"+r.PostFormValue("sku"), status)
			})
			post := func() answer {
				return c.do("POST /", "token=t1&sku=7", "Content-Type", "application/x-www-form-urlencoded")
			}
			first, again := post(), post()
			assert.Equal(t, []any{status, status, "/orders/7"}, []any{first.status, again.status, again.header.Get("Location")})
			once := succeeds && (status == 302 || status == 303)
			assert.Equal(t, []bool{once, once}, []bool{again.replayed, runs.Load() == 1}, "%d, RedirectsSucceed: %t", status, succeeds)
		}
	}
}

func TestAHooksCodedErrorKeepsItsCode(t *testing.T) {
	b := testbus.New(t, bus.Options{})
	b.Register(noteHandler(testbus.NewScript()))
	down := message.Errorf(message.Unavailable, "the vault is down")
	c := serve(t, b,
		gulohttp.Post[note, receipt]("/verify", gulohttp.Verify(func(*http.Request, []byte) error { return down })),
		gulohttp.Post[note, receipt]("/key", gulohttp.Dedup(dedup.Deduplicated()), gulohttp.Key(func(*http.Request, []byte) (string, error) { return "", down })))
	c.do("POST /verify", `{"step":"ok"}`).is(t, 503, nil)
	c.do("POST /key", `{"step":"ok"}`).is(t, 503, nil)
}
