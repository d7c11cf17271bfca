package gulohttp_test

import (
	"context"
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

func document(t *testing.T, c client) *openapi3.T {
	parsed, err := openapi3.NewLoader().LoadFromData([]byte(c.do("GET /openapi.json", "").body))
	require.NoError(t, err)
	require.NoError(t, parsed.Validate(t.Context()))
	assert.Equal(t, "3.1.0", parsed.OpenAPI)
	return parsed
}

func TestOpenAPIDescribesTheKeyAndEachRefusal(t *testing.T) {
	paths := document(t, everyKind(t)).Paths
	assert.False(t, paths.Find("/notes").Post.Parameters.GetByInAndName("header", keyHeader).Required)
	assert.Contains(t, *paths.Find("/notes").Post.Responses.Status(200).Value.Description, "DUPLICATE")
	assert.Nil(t, paths.Find("/notes/{id}").Get.Parameters.GetByInAndName("header", keyHeader))
	assert.NotNil(t, paths.Find("/later").Post.Responses.Status(202))

	for _, placement := range []string{"route", "handler"} {
		policy := dedup.Idempotent(dedup.RejectChangedPayload(), dedup.AtMostOnce(), dedup.Window(90*time.Minute), dedup.Header("X-Request-Id"))
		b := testbus.New(t, bus.Options{})
		post := document(t, placements[placement](t, b, nil, policy)).Paths.Find("/notes").Post
		key := post.Parameters.GetByInAndName("header", "X-Request-Id")
		assert.True(t, key.Required)
		assert.Contains(t, key.Description, "1h30m")
		for reason, status := range map[string]int{
			"KEY_MISSING": 400, "KEY_INVALID": 400, "IN_FLIGHT": 409, "REPLY_UNAVAILABLE": 409, "OUTCOME_UNKNOWN": 409, "KEY_REUSED": 422, "STORE_UNAVAILABLE": 503,
		} {
			assert.Contains(t, post.Responses.Status(status).Value.Content.Get("application/problem+json").Examples, reason)
		}

		listed, err := json.Marshal(b.Manifest())
		require.NoError(t, err)
		assert.Regexp(t, `"name":"POST /notes","handler":"test.note","policy":\{"kind":"idempotent",[^}]*"header":"X-Request-Id","window":"1h30m0s"[^}]*\},"guarantee":"at-most-once"`, string(listed))
	}
}

func TestTypesOfOneNameShareADocument(t *testing.T) {
	type outer = receipt
	type receipt struct {
		Inner outer `json:"inner"`
	}
	b := testbus.New(t, bus.Options{})
	b.Register(handlers.Request(func(context.Context, note) (receipt, error) { return receipt{}, nil }))
	assert.Contains(t, document(t, serve(t, b, gulohttp.Post[note, receipt]("/notes"))).Components.Schemas, "Receipt2")
}

func TestStartUpNamesEveryProblem(t *testing.T) {
	type hidden struct {
		Body struct {
			Amount chan int `json:"-"`
		}
	}
	b := testbus.New(t, bus.Options{})
	b.Register(noteHandler(nil), handlers.Request(func(context.Context, lookup) (receipt, error) { return receipt{}, nil }, handlers.Dedup(dedup.Deduplicated())))
	_, err := start(t, b, gulohttp.Options{},
		gulohttp.Post[note, receipt]("/replays", gulohttp.Dedup(dedup.Idempotent())),
		gulohttp.Post[note, lookup]("/wrong-reply"),
		gulohttp.Post[receipt, receipt]("/unnamed"),
		gulohttp.Post[note, receipt]("/unbound/{id}"),
		gulohttp.Post[note, receipt]("/status", gulohttp.Status(404)),
		gulohttp.Post[note, receipt]("/twice"), gulohttp.Post[note, receipt]("/twice"),
		gulohttp.Post[note, receipt]("/location", gulohttp.Location(func(string) string { return "" })),
		gulohttp.Post[note, receipt]("/field", gulohttp.Dedup(dedup.Deduplicated(dedup.KeyFrom(func(n note) string { return n.Step })))),
		gulohttp.Get[lookup, receipt]("/get/{id}"),
		gulohttp.Handle("POST /cookies", http.NotFoundHandler(), gulohttp.ReplayHeaders("set-cookie")),
	)
	require.Error(t, err)
	for _, want := range []string{
		"/replays: .*Options.Caller", "/wrong-reply: .*lookup", "/unnamed: ", "/unbound/{id}: .*path tag", "/status: .*2xx", "/twice: ",
		"/location: .*takes a string", "/field: .*handlers.Dedup", "/get/{id}: .*needs a key", "/cookies: .*never replayed",
	} {
		assert.Regexp(t, want, err.Error())
	}

	_, err = start(t, echoes(t), gulohttp.Options{Anonymous: true}, gulohttp.Post[note, receipt]("/hidden", gulohttp.Dedup(dedup.Idempotent()),
		gulohttp.Bind(func(context.Context, hidden) (note, error) { return note{}, nil })))
	require.ErrorContains(t, err, "Amount")
	_, err = start(t, bus.New(bus.Options{}), gulohttp.Options{}, gulohttp.Handle("/", http.NotFoundHandler(), gulohttp.Dedup(dedup.Deduplicated())))
	require.ErrorContains(t, err, "EnableMessageDeduplication")
}

func TestReadinessFollowsTheStoreAndDropsFirstAtAStop(t *testing.T) {
	store, proxy := testbus.Postgres(t)
	b, script := testbus.New(t, bus.Options{Store: store}), testbus.NewScript()
	b.Register(noteHandler(script))
	server := gulohttp.NewServer(b, gulohttp.Options{DisableListener: true})
	server.Register(gulohttp.Post[note, receipt]("/notes"))
	c := mount(t, http.StripPrefix("/api", server))
	c.url += "/api"
	c.step("ok").is(t, 503, nil)
	require.NoError(t, b.Start(t.Context()))

	proxy.Refuse()
	proxy.Cut()
	down := c.do("GET /readyz", "")
	assert.Equal(t, 503, down.status)
	assert.NotContains(t, down.body, "127.0.0.1")
	assert.Equal(t, 200, c.do("GET /livez", "").status)
	proxy.Resume()
	testbus.Eventually(t, "ready again", func() bool { return c.do("GET /readyz", "").status == 200 })

	running, stopped := make(chan answer, 1), make(chan error, 1)
	go func() { running <- c.step("wait") }()
	testbus.Receive(t, script.Entered)
	go func() { stopped <- b.Stop(t.Context()) }()
	testbus.Eventually(t, "readiness drops", func() bool { return c.do("GET /readyz", "").status == 503 })
	script.Proceed <- struct{}{}
	assert.Equal(t, 200, testbus.Receive(t, running).status)
	require.NoError(t, testbus.Receive(t, stopped))
}
