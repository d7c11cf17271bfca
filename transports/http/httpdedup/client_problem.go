package httpdedup

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/gulobus/gulo/internal/setting"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/internal/edge"
)

// Replayed reports whether the response answers a repeat, so that the handler did not run.
func Replayed(response *http.Response) bool {
	return response.Header.Get(edge.ReplayedHeader) == "true"
}

// Problem turns a response into an error. It returns nil for a 2xx, and otherwise
// a *message.Error, which errors.Is matches with dedup's refusals. An answer that
// is not Gulo's, such as a gateway's, has the code Unknown. The body is left to be read.
func Problem(response *http.Response) error {
	if edge.IsSuccess(response.StatusCode) {
		return nil
	}
	var problem edge.Problem
	body, err := peek(response)
	if err == nil {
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
	at, err := http.ParseTime(value)
	if err == nil {
		return max(time.Until(at), 0)
	}
	seconds, _ := strconv.ParseUint(value, 10, 31) // 0 if it is absent
	return time.Duration(seconds) * time.Second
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
