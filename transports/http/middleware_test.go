package gulohttp_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

// counted guards every path, and returns how often handle has run.
func counted(t *testing.T, policy dedup.Policy, options httpdedup.Options, handle http.HandlerFunc) (client, *atomic.Int32) {
	runs := &atomic.Int32{}
	return mount(t, middleware(t, testbus.New(t, bus.Options{}), "/", policy, options)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		runs.Add(1)
		handle(w, r)
	}))), runs
}

func TestAReplayIsFaithfulAndSetsNoCookie(t *testing.T) {
	responses := map[string]func(http.ResponseWriter){
		"/silent": func(http.ResponseWriter) {},
		"/empty":  func(w http.ResponseWriter) { w.WriteHeader(http.StatusNoContent) },
		"/string": func(w http.ResponseWriter) { _, _ = io.WriteString(w, "<html>") },
		"/binary": func(w http.ResponseWriter) { _, _ = io.Copy(w, io.LimitReader(strings.NewReader("\x00\xff\x01"), 3)) },
		"/hinted": func(w http.ResponseWriter) { w.WriteHeader(http.StatusEarlyHints); w.WriteHeader(http.StatusAccepted) },
		"/untyped": func(w http.ResponseWriter) {
			w.Header()["Content-Type"] = nil
			fmt.Fprint(w, "<html>")
		},
		"/gzip": func(w http.ResponseWriter) {
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			fmt.Fprint(packed, "packed")
			_ = packed.Close()
		},
		"/flushed": func(w http.ResponseWriter) {
			fmt.Fprint(w, "one ")
			_ = http.NewResponseController(w).Flush()
			fmt.Fprint(w, "two")
		},
	}
	c, runs := counted(t, dedup.Idempotent(), httpdedup.Options{ReplayHeaders: []string{"etag"}}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		w.Header().Set("Set-Cookie", "session=1")
		responses[r.URL.Path](w)
	})
	for path := range responses {
		first, again := c.do("POST "+path, ""), c.do("POST "+path, "")
		assert.True(t, again.replayed, path)
		assert.Equal(t, []any{first.status, first.body}, []any{again.status, again.body}, path)
		for _, name := range []string{"Content-Type", "Content-Encoding", "Etag"} {
			assert.Equal(t, first.header[name], again.header[name], "%s of %s", name, path)
		}
		assert.NotEmpty(t, first.header["Set-Cookie"])
		assert.Empty(t, again.header["Set-Cookie"])
	}
	assert.EqualValues(t, len(responses), runs.Load())
}

func TestHeadersThatChangeAfterTheStatusAreTrailersOrNothing(t *testing.T) {
	c, _ := counted(t, dedup.Idempotent(), httpdedup.Options{}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Trailer", "Checksum, Withdrawn")
		w.Header().Set("Withdrawn", "early")
		w.Header().Set("Stage", "early")
		fmt.Fprint(w, "body")
		w.Header().Set("Stage", "late")
		w.Header().Set("Checksum", "7")
		w.Header().Del("Withdrawn")
	})
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, c.url, nil)
	require.NoError(t, err)
	request.Header = http.Header{"Caller": {"ann"}, dedup.DefaultHeader: {"1"}}
	response, err := wire.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	require.NoError(t, err)

	assert.Equal(t, "early", response.Header.Get("Stage"))
	assert.Equal(t, http.Header{"Checksum": {"7"}, "Withdrawn": nil}, response.Trailer)
}

func TestOnlyA2xxKeepsItsKey(t *testing.T) {
	statuses := make(chan int, 4)
	c, _ := counted(t, dedup.Deduplicated(), httpdedup.Options{DuplicateStatus: http.StatusOK}, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(<-statuses)
		fmt.Fprint(w, "its own words")
	})
	for _, status := range []int{404, 503, 300, 201} {
		statuses <- status
		got := c.do("POST /", "")
		assert.Equal(t, []any{status, "its own words"}, []any{got.status, got.body})
	}
	assert.True(t, c.do("POST /", "").is(t, 200, nil).replayed)
	for _, method := range []string{"GET", "GET", "PUT", "PURGE"} {
		statuses <- 201
		assert.Equal(t, 201, c.do(method+" /", "").status, "%s shares no key with POST", method)
	}
}

func TestOtherBodiesCountByTheirBytes(t *testing.T) {
	c, runs := counted(t, dedup.Idempotent(), httpdedup.Options{}, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	for _, body := range []string{"a\x00", "a\x00 ", "a\x00"} {
		assert.Equal(t, body, c.do("POST /", body, "Content-Type", "text/plain").body)
	}
	assert.EqualValues(t, 2, runs.Load())
}

func TestTheRetrierKeepsOneKeyThroughALostResponse(t *testing.T) {
	c, runs := counted(t, dedup.Idempotent(dedup.Optional()), httpdedup.Options{}, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	proxy := testenv.Proxy(t, strings.TrimPrefix(c.url, "http://"))
	retrier := httpdedup.Retrier{Base: wire.Transport, Guarded: func(r *http.Request) bool { return r.URL.Path == "/guarded" }}
	post := func(path string) (*http.Response, error) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+proxy.Addr()+path, io.NopCloser(bytes.NewBufferString("once")))
		require.NoError(t, err)
		request.Header.Set("Caller", "ann")
		request.ContentLength = 4
		proxy.DropAnswerTo([]byte("once"))
		return (&http.Client{Transport: retrier}).Do(request)
	}
	for calls := range 2 {
		response, err := post("/guarded")
		require.NoError(t, err)
		body, _ := io.ReadAll(response.Body)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, "once", string(body))
		assert.True(t, httpdedup.Replayed(response))
		assert.EqualValues(t, calls+1, runs.Load())
	}
	_, err := post("/other") //nolint:bodyclose // there is no response
	assert.Error(t, err)
}

func TestTheRetrierWaitsAsAskedAndStopsAtTheDeadline(t *testing.T) {
	answers, keys := make(chan error, 4), make(chan string, 4)
	c := mount(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		keys <- r.Header.Get(keyHeader)
		httpdedup.Fail(w, r, <-answers)
	}))
	call := func(limit time.Duration, in ...error) error {
		for _, err := range in {
			answers <- err
		}
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, c.url, nil)
		request.Header.Set(keyHeader, "mine")
		response, err := httpdedup.Retrier{Base: wire.Transport, Guarded: func(*http.Request) bool { return true }}.RoundTrip(request)
		require.NoError(t, err)
		defer response.Body.Close()
		for range in {
			assert.Equal(t, "mine", testbus.Receive(t, keys))
		}
		return httpdedup.Problem(response)
	}
	began := time.Now()
	require.ErrorIs(t, call(testbus.Patience, dedup.ErrInFlight, dedup.ErrStoreUnavailable, dedup.ErrDuplicate), dedup.ErrDuplicate)
	assert.GreaterOrEqual(t, time.Since(began), 2*time.Second, "each answer asked for a second's pause")
	require.ErrorIs(t, call(10*time.Second, &message.Error{Code: message.Aborted, Reason: "IN_FLIGHT", RetryAfter: time.Minute}), dedup.ErrInFlight)
}
