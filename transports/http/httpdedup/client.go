package httpdedup

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/message"
)

// Retrier is an http.RoundTripper that gives requests their keys, and retries them
// safely. Use it as the Transport of a client that calls guarded routes. The zero
// value passes every request on untouched.
//
// A guarded request is retried with the same key after IN_FLIGHT, STORE_UNAVAILABLE,
// a gateway's 502 or 504, a broken connection, or a reply that is cut off.
type Retrier struct {
	// Guarded says which requests the server deduplicates. Each gets a key, unless
	// it has one. All others, and all if this is nil, are sent once and untouched.
	//
	// The retrier must take your word for it, since a lost answer says nothing of
	// the route. One that is named here and is not guarded can take effect twice.
	Guarded func(*http.Request) bool
	// Base makes the requests. The default is http.DefaultTransport.
	Base http.RoundTripper
	// Header carries the key, and must be the one that the server reads. The default is "Idempotency-Key".
	Header string
	// Patience is how long a request whose context has no deadline is retried. Keep
	// it shorter than the route's window, after which the key runs again. The default is 1 minute.
	Patience time.Duration
}

// RoundTrip returns the last try's response or error. It reads a body that has no GetBody into memory.
func (r Retrier) RoundTrip(request *http.Request) (*http.Response, error) {
	if r.Base == nil {
		r.Base = http.DefaultTransport
	}
	r.Header = cmp.Or(r.Header, dedup.DefaultHeader)
	if r.Guarded == nil || !r.Guarded(request) || hasBlankKey(request.Header.Values(r.Header)) {
		return r.Base.RoundTrip(request)
	}
	request, err := r.repeatable(request)
	if err != nil {
		return nil, err
	}
	for pacer := retry.NewPacer(request.Context(), r.Patience); ; {
		response, worthRetrying, err := r.try(request)
		var asked time.Duration
		if err == nil {
			worthRetrying, asked = isPassingFailure(response), retryAfter(response)
		}
		if !worthRetrying || !pacer.Wait(request.Context(), asked) {
			return response, err
		}
		if response != nil {
			_ = response.Body.Close()
		}
		request, err = rewound(request)
		if err != nil {
			return nil, err
		}
	}
}

// hasBlankKey finds a key that the server counts as none, so that an optional policy would run every try.
func hasBlankKey(values []string) bool {
	key, err := dedup.ParseKey(values)
	return len(values) > 0 && key == "" && err == nil
}

// isPassingFailure leaves out a 504 that has a code: that is the service's own answer, and not a lost one.
func isPassingFailure(response *http.Response) bool {
	if response.StatusCode < http.StatusBadRequest {
		return false // Problem would read the body, which after a 101 is the connection
	}
	failure := message.Public(Problem(response))
	gateway := response.StatusCode == http.StatusBadGateway || response.StatusCode == http.StatusGatewayTimeout
	return failure.Is(dedup.ErrInFlight) || failure.Is(dedup.ErrStoreUnavailable) || (gateway && failure.Code == message.Unknown)
}

// repeatable returns a copy of the request with a key, and a body that can be read again.
func (r Retrier) repeatable(request *http.Request) (*http.Request, error) {
	request = request.Clone(request.Context())
	if len(request.Header.Values(r.Header)) == 0 {
		request.Header.Set(r.Header, rand.Text())
	}
	if request.Body == nil || request.GetBody != nil {
		return request, nil
	}
	body, err := io.ReadAll(request.Body)
	_ = request.Body.Close()
	request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	request.Body, _ = request.GetBody()
	return request, err
}

func rewound(request *http.Request) (again *http.Request, err error) {
	again = request.Clone(request.Context())
	if again.GetBody != nil {
		again.Body, err = again.GetBody()
	}
	return again, err
}

// try reports whether it was the connection that failed, rather than the request.
func (r Retrier) try(request *http.Request) (response *http.Response, broken bool, err error) {
	var connected atomic.Bool
	traced := httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	response, err = r.Base.RoundTrip(request.WithContext(traced))
	if err != nil {
		_, network := errors.AsType[*net.OpError](err)
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		return nil, !untrusted && (connected.Load() || network || errors.Is(err, io.EOF)), err
	}
	err = awaitBody(response)
	if err != nil {
		_ = response.Body.Close()
		return nil, !isCorrupt(err), err
	}
	return response, false, nil
}
