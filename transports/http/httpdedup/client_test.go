package httpdedup_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

// failingOnce is a server whose first answer is scripted, and whose later ones echo the request.
type failingOnce struct {
	*httptest.Server
	mu   sync.Mutex
	keys []string
}

func failOnce(t *testing.T, first http.HandlerFunc) *failingOnce {
	s := &failingOnce{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.mu.Lock()
		s.keys = append(s.keys, r.Header.Get("Idempotency-Key"))
		tries := len(s.keys)
		s.mu.Unlock()
		if tries == 1 {
			first(w, r)
			return
		}
		flushed(w, string(body))
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *failingOnce) post(t *testing.T, path string, header http.Header) *http.Response {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+path, strings.NewReader("whole"))
	require.NoError(t, err)
	request.Header = header
	retrier := httpdedup.Retrier{Base: s.Client().Transport, Guarded: func(r *http.Request) bool { return r.URL.Path == "/guarded" }}
	response, err := retrier.RoundTrip(request)
	require.NoError(t, err)
	return response
}

func (s *failingOnce) seen() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keys
}

func flushed(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "<html>upstream</html>", code) }
}

var lostAnswers = map[string]http.HandlerFunc{
	"502": status(http.StatusBadGateway),
	"504": status(http.StatusGatewayTimeout),
	"a chunked reply that is cut off": func(w http.ResponseWriter, _ *http.Request) {
		flushed(w, "wh")
		panic(http.ErrAbortHandler)
	},
}

func TestALostAnswerIsRetriedWithTheSameKey(t *testing.T) {
	for name, lost := range lostAnswers {
		t.Run(name, func(t *testing.T) {
			server := failOnce(t, lost)
			response := server.post(t, "/guarded", http.Header{})
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			assert.Equal(t, "whole", string(body))
			keys := server.seen()
			require.Len(t, keys, 2)
			assert.NotEmpty(t, keys[0])
			assert.Equal(t, keys[0], keys[1])
		})
	}
}

func TestARequestThatNothingDeduplicatesIsSentOnce(t *testing.T) {
	for name, lost := range lostAnswers {
		for path, key := range map[string]string{"/unguarded": "k", "/guarded": " "} {
			server := failOnce(t, lost)
			_ = server.post(t, path, http.Header{"Idempotency-Key": {key}}).Body.Close()
			assert.Len(t, server.seen(), 1, "%s on %s", name, path)
		}
	}
}

func TestTheServicesOwnFailureIsNotRetried(t *testing.T) {
	for want, answer := range map[int]http.HandlerFunc{
		http.StatusInternalServerError: status(http.StatusInternalServerError),
		http.StatusGatewayTimeout: func(w http.ResponseWriter, r *http.Request) {
			httpdedup.Fail(w, r, message.Errorf(message.DeadlineExceeded, "the bank took too long"))
		},
	} {
		response := failOnce(t, answer).post(t, "/guarded", http.Header{})
		assert.Equal(t, want, response.StatusCode)
		require.NoError(t, response.Body.Close())
	}
}

func TestAStreamedReplyReachesTheCallerBeforeItEnds(t *testing.T) {
	for _, contentType := range []string{"text/event-stream", "application/x-ndjson"} {
		proceed := make(chan struct{})
		server := failOnce(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			for _, part := range []string{"one", "two", "six"} {
				flushed(w, part)
				<-proceed
			}
			panic(http.ErrAbortHandler)
		})
		response := server.post(t, "/guarded", http.Header{})
		for _, want := range []string{"one", "two", "six"} {
			part := make([]byte, len(want))
			_, err := io.ReadFull(response.Body, part)
			require.NoError(t, err)
			assert.Equal(t, want, string(part))
			proceed <- struct{}{}
		}
		_, err := io.ReadAll(response.Body)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF, "the caller has seen part of it, so it is told of the cut")
		require.NoError(t, response.Body.Close())
		assert.Len(t, server.seen(), 1)
	}
}

func TestAChunkedReplyTooLargeToHoldBackArrivesWhole(t *testing.T) {
	large := strings.Repeat("0123456", 500_000)
	response := failOnce(t, func(w http.ResponseWriter, _ *http.Request) { flushed(w, large) }).post(t, "/guarded", http.Header{})
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.True(t, large == string(body))
}

func TestAnUpgradedConnectionIsHandedOverUnread(t *testing.T) {
	server := failOnce(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_ = conn.Close()
		}
	})
	response := server.post(t, "/guarded", http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}})
	defer response.Body.Close()
	assert.Implements(t, (*io.Writer)(nil), response.Body)
}

func ExampleRetrier() {
	answers := make(chan int, 2)
	answers <- http.StatusBadGateway
	answers <- http.StatusCreated
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(<-answers) }))
	defer server.Close()

	pay := func(baseURL string) error {
		// snippet:start retrier
		client := &http.Client{Transport: httpdedup.Retrier{
			Guarded: func(r *http.Request) bool { return r.Method == http.MethodPost && r.URL.Path == "/payments" },
		}}
		response, err := client.Post(baseURL+"/payments", "application/json", strings.NewReader(`{"cents": 500}`))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return httpdedup.Problem(response) // nil for a 2xx
		// snippet:end
	}
	fmt.Println(pay(server.URL))
	// Output: <nil>
}
