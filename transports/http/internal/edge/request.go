package edge

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

// The media types of forms.
const (
	FormType      = "application/x-www-form-urlencoded"
	MultipartType = "multipart/form-data"
)

// Trace returns the request's context with the baggage of its headers, and in
// the trace that they name unless middleware has begun a span.
func Trace(r *http.Request) context.Context {
	ctx := observe.ExtractBaggage(r.Context(), strings.Join(r.Header["Baggage"], ","))
	parent := r.Header["Traceparent"]
	if len(parent) != 1 || trace.SpanContextFromContext(ctx).IsValid() {
		return ctx
	}
	return observe.Extract(ctx, parent[0], strings.Join(r.Header["Tracestate"], ","))
}

// MediaType returns the request's content type in lower case, without parameters.
func MediaType(r *http.Request) string {
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// IsJSON reports whether a media type is JSON or built on it.
func IsJSON(mediaType string) bool {
	return mediaType == "application/json" || strings.HasSuffix(mediaType, "+json")
}

// IsForm reports whether a media type is one of the two kinds of form.
func IsForm(mediaType string) bool { return mediaType == FormType || mediaType == MultipartType }

func unreadable(err error) *message.Error {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return refusal.TooLarge(tooLarge.Limit)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return &message.Error{Code: message.DeadlineExceeded, Reason: RequestTimeout, Text: "the body did not arrive in time"}
	}
	return message.Errorf(message.InvalidArgument, "the body cannot be read: %w", err)
}

// ReadBody returns the whole body, unless it is longer than limit.
func ReadBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		w.Header().Set("Connection", "close")
		return nil, refusal.TooLarge(limit)
	}
	if r.Body == nil || r.Body == http.NoBody {
		return nil, nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if err != nil {
		return nil, unreadable(err)
	}
	return body, nil
}

const lingerTime = 2 * time.Second

// Linger follows the answer to a failed request. If the body was too large, it
// is discarded for a moment: a client that is still sending would otherwise see a reset, and not the 413.
func Linger(w http.ResponseWriter, r *http.Request, err error) {
	if message.Public(err).Reason != refusal.BodyTooLarge || r.Body == nil || r.Header.Get("Expect") != "" {
		return
	}
	c := http.NewResponseController(w)
	if c.EnableFullDuplex() == nil && c.SetReadDeadline(time.Now().Add(lingerTime)) == nil && c.Flush() == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}
