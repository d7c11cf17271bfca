package gulohttp_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	gulohttp "github.com/gulobus/gulo/transports/http"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type note struct {
	Step   string            `json:"step"`
	Number int64             `json:"number,omitempty"`
	Tags   map[string]string `json:"tags,omitempty"`
}

func (note) MessageName() string { return "test.note" }

type receipt struct {
	Text string `json:"text"`
}

func noteHandler(script *testbus.Script, options ...handlers.Option) handlers.Handler {
	return handlers.Request(func(ctx context.Context, n note) (receipt, error) {
		text, err := script.Do(ctx, n.Step)
		return receipt{text}, err
	}, options...)
}

func callerOf(r *http.Request) (message.Caller, error) {
	if name := r.Header.Get("Caller"); name != "forged" {
		return message.Caller{ID: name}, nil
	}
	return message.Caller{}, errors.New("secret signature")
}

type client struct {
	t   *testing.T
	url string
}

func start(t *testing.T, b *bus.Bus, options gulohttp.Options, endpoints ...gulohttp.Endpoint) (client, error) {
	options.Addr = "127.0.0.1:0"
	server := gulohttp.NewServer(b, options)
	server.Register(endpoints...)
	if err := b.Start(t.Context()); err != nil {
		return client{}, err
	}
	return client{t, "http://" + server.Addr().String()}, nil
}

func serve(t *testing.T, b *bus.Bus, endpoints ...gulohttp.Endpoint) client {
	c, err := start(t, b, gulohttp.Options{Caller: callerOf}, endpoints...)
	require.NoError(t, err)
	return c
}

func mount(t *testing.T, handler http.Handler) client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return client{t, server.URL}
}

type answer struct {
	status   int
	header   http.Header
	body     string
	problem  error
	replayed bool
}

var wire = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true, DisableCompression: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// try sends JSON as "ann" with the key "k", unless headers, which are names and values, say otherwise.
func (c client) try(ctx context.Context, route, body string, headers ...string) (answer, error) {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	request.Header = http.Header{"Caller": {"ann"}, "Idempotency-Key": {"k"}, "Content-Type": {"application/json"}}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Del(headers[i])
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header[headers[i]] = append(request.Header[headers[i]], headers[i+1])
	}
	response, err := wire.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	problem := httpdedup.Problem(response)
	text, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(text), problem, httpdedup.Replayed(response)}, err
}

func (c client) do(route, body string, headers ...string) answer {
	c.t.Helper()
	a, err := c.try(c.t.Context(), route, body, headers...)
	assert.NoError(c.t, err)
	return a
}

func (c client) step(step string, headers ...string) answer {
	c.t.Helper()
	return c.do("POST /notes", `{"step":"`+step+`"}`, headers...)
}

// is checks that the answer is a well-formed problem, and matches refusal unless that is nil.
func (a answer) is(t *testing.T, status int, refusal error) answer {
	t.Helper()
	var problem struct{ Status int }
	assert.Equal(t, status, a.status, a.body)
	assert.Equal(t, "application/problem+json", a.header.Get("Content-Type"))
	assert.NoError(t, json.Unmarshal([]byte(a.body), &problem))
	assert.Equal(t, status, problem.Status)
	assert.NotContains(t, a.body, "secret")
	if refusal != nil {
		assert.ErrorIs(t, a.problem, refusal)
	}
	return a
}

// plainNotes is the typed endpoint, written by hand.
func plainNotes(script *testbus.Script) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var n note
		_ = json.NewDecoder(r.Body).Decode(&n)
		_, _ = io.Copy(io.Discard, r.Body)
		text, err := script.Do(r.Context(), n.Step)
		if err != nil {
			httpdedup.Fail(w, r, err)
			return
		}
		w.Header().Set("Location", "/notes/1")
		w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(w).Encode(receipt{text})
	})
}

func middleware(t *testing.T, b *bus.Bus, pattern string, policy dedup.Policy, options httpdedup.Options) func(http.Handler) http.Handler {
	require.NoError(t, b.Start(t.Context()))
	options.Caller, options.Logger = callerOf, testbus.Quiet.Logger
	guard, err := httpdedup.Middleware(b.Engine(), pattern, policy, options)
	require.NoError(t, err)
	return guard
}

var created = []gulohttp.Option{gulohttp.Status(http.StatusCreated), gulohttp.Location(func(receipt) string { return "/notes/1" })}

// placements are the ways to guard POST /notes.
var placements = map[string]func(*testing.T, *bus.Bus, *testbus.Script, dedup.Policy) client{
	"route": func(t *testing.T, b *bus.Bus, script *testbus.Script, policy dedup.Policy) client {
		b.Register(noteHandler(script))
		return serve(t, b, gulohttp.Post[note, receipt]("/notes", gulohttp.Dedup(policy), created[0], created[1]))
	},
	"handler": func(t *testing.T, b *bus.Bus, script *testbus.Script, policy dedup.Policy) client {
		b.Register(noteHandler(script, handlers.Dedup(policy)))
		return serve(t, b, gulohttp.Post[note, receipt]("/notes", created...))
	},
	"plain route": func(t *testing.T, b *bus.Bus, script *testbus.Script, policy dedup.Policy) client {
		return serve(t, b, gulohttp.Handle("POST /notes", plainNotes(script), gulohttp.Dedup(policy)))
	},
	"ServeMux": func(t *testing.T, b *bus.Bus, script *testbus.Script, policy dedup.Policy) client {
		mux := http.NewServeMux()
		mux.Handle("POST /notes", middleware(t, b, "POST /notes", policy, httpdedup.Options{})(plainNotes(script)))
		return mount(t, mux)
	},
	"chi": func(t *testing.T, b *bus.Bus, script *testbus.Script, policy dedup.Policy) client {
		router := chi.NewRouter()
		router.With(middleware(t, b, "/notes", policy, httpdedup.Options{})).Post("/notes", plainNotes(script).ServeHTTP)
		return mount(t, router)
	},
}
