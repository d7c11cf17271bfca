package httpdedup

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/internal/setting"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/internal/edge"
)

// Retrier is an http.RoundTripper that gives requests their keys, and retries them safely.
type Retrier struct {
	// Guarded says which requests the server deduplicates. Each gets a key, unless
	// it has one, and is retried with that key after IN_FLIGHT, STORE_UNAVAILABLE
	// or a broken connection. All others, and all if this is nil, pass untouched.
	Guarded func(*http.Request) bool
	// Base makes the requests. The default is http.DefaultTransport.
	Base http.RoundTripper
	// Header carries the key. The default is "Idempotency-Key".
	Header string
	// Patience is how long a request whose context has no deadline is retried. The default is 1 minute.
	Patience time.Duration
}

// RoundTrip returns the last try's response or error. It reads a body that has no GetBody into memory.
func (r Retrier) RoundTrip(request *http.Request) (*http.Response, error) {
	if r.Base == nil {
		r.Base = http.DefaultTransport
	}
	if r.Guarded == nil || !r.Guarded(request) {
		return r.Base.RoundTrip(request)
	}
	request, err := r.repeatable(request)
	if err != nil {
		return nil, err
	}
	for pacer := retry.NewPacer(request.Context(), r.Patience); ; {
		response, broken, err := r.try(request)
		var asked time.Duration
		if err == nil {
			if refusal := Problem(response); errors.Is(refusal, dedup.ErrInFlight) || errors.Is(refusal, dedup.ErrStoreUnavailable) {
				broken, asked = true, retryAfter(response)
			}
		}
		if !broken || !pacer.Wait(request.Context(), asked) {
			return response, err
		}
		if response != nil {
			_ = response.Body.Close()
		}
		if request = request.Clone(request.Context()); request.GetBody != nil {
			if request.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// repeatable returns a copy of the request with a key, and a body that can be read again.
func (r Retrier) repeatable(request *http.Request) (*http.Request, error) {
	request = request.Clone(request.Context())
	if header := cmp.Or(r.Header, dedup.DefaultHeader); len(request.Header.Values(header)) == 0 {
		request.Header.Set(header, rand.Text())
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

// try reports whether it was the connection that failed, rather than the request.
func (r Retrier) try(request *http.Request) (response *http.Response, broken bool, err error) {
	var connected atomic.Bool
	traced := httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	if response, err = r.Base.RoundTrip(request.WithContext(traced)); err != nil {
		_, network := errors.AsType[*net.OpError](err)
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		return nil, !untrusted && (connected.Load() || network || errors.Is(err, io.EOF)), err
	}
	// A connection that breaks within a reply of known size is worth a retry too.
	if response.ContentLength > 0 && response.ContentLength <= setting.MaxReplyBytes {
		if _, err = peek(response); err != nil {
			_ = response.Body.Close()
			return nil, true, err
		}
	}
	return response, false, nil
}

// peek returns the start of the body, and leaves all of it to be read.
func peek(response *http.Response) ([]byte, error) {
	start, err := io.ReadAll(io.LimitReader(response.Body, setting.MaxReplyBytes))
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), response.Body), response.Body}
	return start, err
}

// Replayed reports whether the response answers a repeat, so that the handler did not run.
func Replayed(response *http.Response) bool {
	return response.Header.Get(edge.ReplayedHeader) == "true"
}

// Problem returns nil for a 2xx. Otherwise it returns a *message.Error, which
// errors.Is matches with dedup's refusals. It leaves the body to be read.
func Problem(response *http.Response) error {
	if edge.IsSuccess(response.StatusCode) {
		return nil
	}
	var problem edge.Problem
	if body, err := peek(response); err == nil {
		_ = json.Unmarshal(body, &problem) // the status alone is an answer
	}
	failure := &message.Error{
		Code: message.Unknown, Reason: problem.Reason, Text: cmp.Or(problem.Detail, response.Status),
		Violations: problem.Violations, RetryAfter: retryAfter(response),
	}
	for code := message.Canceled; code <= message.Unauthenticated; code++ {
		if code.String() == problem.Code {
			failure.Code = code
		}
	}
	return failure
}

func retryAfter(response *http.Response) time.Duration {
	value := response.Header.Get("Retry-After")
	if at, err := http.ParseTime(value); err == nil {
		return max(time.Until(at), 0)
	}
	seconds, _ := strconv.ParseUint(value, 10, 31) // 0 if it is absent
	return time.Duration(seconds) * time.Second
}
