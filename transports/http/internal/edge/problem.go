package edge

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// ProblemType is the media type of a [Problem].
const ProblemType = "application/problem+json"

// The reasons that only HTTP gives.
const (
	UnsupportedMediaType = "UNSUPPORTED_MEDIA_TYPE"
	MethodNotAllowed     = "METHOD_NOT_ALLOWED"
	RequestTimeout       = "REQUEST_TIMEOUT"
)

// Problem is an error in the form of RFC 9457.
type Problem struct {
	Title      string              `json:"title" doc:"The name of the status."`
	Status     int                 `json:"status" doc:"The HTTP status."`
	Detail     string              `json:"detail" doc:"What went wrong, for people."`
	Code       string              `json:"code" doc:"The kind of failure, by its gRPC name."`
	Reason     string              `json:"reason" doc:"A stable name for programs to match."`
	Violations []message.Violation `json:"violations,omitempty" nullable:"false" doc:"The fields at fault."`
}

// These keep a problem small when a validator reports on every element of a large request.
const (
	maxViolations  = 100
	maxDetailBytes = 16 << 10
)

// statusClientClosedRequest is what proxies log for a client that left. Nobody receives it.
const statusClientClosedRequest = 499

var statusByReason = map[string]int{
	refusal.KeyReused:      http.StatusUnprocessableEntity,
	refusal.OutcomeUnknown: http.StatusConflict,
	refusal.BodyTooLarge:   http.StatusRequestEntityTooLarge,
	UnsupportedMediaType:   http.StatusUnsupportedMediaType,
	MethodNotAllowed:       http.StatusMethodNotAllowed,
	RequestTimeout:         http.StatusRequestTimeout,
}

// statusByCode follows google.rpc.Code. The codes that it leaves out are 500.
var statusByCode = map[message.Code]int{
	message.Canceled:           statusClientClosedRequest,
	message.InvalidArgument:    http.StatusBadRequest,
	message.DeadlineExceeded:   http.StatusGatewayTimeout,
	message.NotFound:           http.StatusNotFound,
	message.AlreadyExists:      http.StatusConflict,
	message.PermissionDenied:   http.StatusForbidden,
	message.ResourceExhausted:  http.StatusTooManyRequests,
	message.FailedPrecondition: http.StatusBadRequest,
	message.Aborted:            http.StatusConflict,
	message.OutOfRange:         http.StatusBadRequest,
	message.Unimplemented:      http.StatusNotImplemented,
	message.Unavailable:        http.StatusServiceUnavailable,
	message.Unauthenticated:    http.StatusUnauthorized,
}

// StatusOf returns the status that answers an error.
func StatusOf(public *message.Error) int {
	return cmp.Or(statusByReason[public.Reason], statusByCode[public.Code], http.StatusInternalServerError)
}

// Refuse returns an error with one of this package's reasons.
func Refuse(code message.Code, reason, format string, args ...any) *message.Error {
	err := message.Errorf(code, format, args...)
	err.Reason = reason
	return err
}

// WriteProblem answers with an error. A 2xx status is one that was chosen for duplicates.
func WriteProblem(w http.ResponseWriter, status int, public *message.Error) {
	header := w.Header()
	if public.RetryAfter > 0 {
		header.Set("Retry-After", strconv.FormatInt(int64((public.RetryAfter-1)/time.Second)+1, 10))
	}
	if status == http.StatusUnauthorized && header.Get("WWW-Authenticate") == "" {
		header.Set("WWW-Authenticate", "Bearer")
	}
	response := Response{Status: status}
	if HasBody(status) {
		response.Fields = []Field{{"Content-Type", ProblemType}, {"X-Content-Type-Options", "nosniff"}}
		response.Body, _ = json.Marshal(Problem{ // strings and numbers always encode
			Title: StatusText(status), Status: status, Detail: text.Storable(public.Text, maxDetailBytes),
			Violations: public.Violations[:min(len(public.Violations), maxViolations)],
			Code:       public.Code.String(), Reason: cmp.Or(public.Reason, public.Code.String()),
		})
		response.Body = append(response.Body, '\n')
	}
	header.Del("Content-Length")
	if len(response.Body) > 0 {
		header.Set("Content-Length", strconv.Itoa(len(response.Body)))
	}
	response.Write(w, IsSuccess(status))
}
