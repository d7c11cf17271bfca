package edge

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// ErrUnknownFormat says that a stored response is not one that this build can read.
var ErrUnknownFormat = errors.New("its format is unknown")

// fixedEncoding is stored with a response that was encoded though its request
// did not ask for that. Such a route does not negotiate, so neither does its replay.
var fixedEncoding = Field{"Gulo-Encoding", "fixed"}

// Replay is a stored response, in a form that a repeat's client can read.
type Replay struct {
	response Response
	// decoded takes the place of the body if it is set. It is streamed, since it may be far larger than what was stored.
	decoded io.Reader
}

// NewReplay undoes a compression that r does not accept, and fails if it cannot.
func NewReplay(stored []byte, r *http.Request) (*Replay, error) {
	response, readable := DecodeResponse(stored)
	if !readable {
		return nil, ErrUnknownFormat
	}
	if i := slices.Index(response.Fields, fixedEncoding); i >= 0 {
		response.Fields = slices.Delete(response.Fields, i, i+1)
		return &Replay{response: response}, nil
	}
	codings := response.codings()
	if len(response.Body) == 0 || accepts(r, codings) {
		return &Replay{response: response}, nil
	}

	var body io.Reader = bytes.NewReader(response.Body)
	for _, coding := range slices.Backward(codings) {
		var err error
		body, err = decompress(body, coding)
		if err != nil {
			return nil, fmt.Errorf("the repeat does not accept its Content-Encoding %s: %w", coding, err)
		}
	}
	response.Body = nil
	response.Fields = slices.DeleteFunc(response.Fields, func(f Field) bool { return f.Name == "Content-Encoding" || f.Name == "Content-Length" })
	return &Replay{response: response, decoded: body}, nil
}

func decompress(body io.Reader, coding string) (io.Reader, error) {
	switch coding {
	case "gzip":
		return gzip.NewReader(body)
	case "deflate":
		return zlib.NewReader(body)
	default:
		return nil, errors.New("only gzip and deflate can be undone")
	}
}

// Write sends the replay.
func (r *Replay) Write(w http.ResponseWriter) {
	r.response.Write(w, true)
	if r.decoded == nil {
		return
	}
	_, err := io.Copy(w, r.decoded)
	if err != nil {
		panic(http.ErrAbortHandler) // the client must not take half a response for a success
	}
}

// codings lists the compressions of the body, in the order in which they were applied.
func (r Response) codings() (codings []string) {
	for _, field := range r.Fields {
		if field.Name != "Content-Encoding" {
			continue
		}
		for name := range strings.SplitSeq(field.Value, ",") {
			if coding := codingNamed(name); coding != "" && coding != "identity" {
				codings = append(codings, coding)
			}
		}
	}
	return codings
}

func codingNamed(name string) string {
	return strings.TrimPrefix(strings.ToLower(strings.TrimSpace(name)), "x-")
}

// accepts reports whether r's Accept-Encoding allows all of codings. Without
// the header it allows none: RFC 9110 says any, but such clients decompress nothing.
func accepts(r *http.Request, codings []string) bool {
	if len(codings) == 0 {
		return true
	}
	allowed := map[string]bool{}
	for entry := range strings.SplitSeq(strings.Join(r.Header.Values("Accept-Encoding"), ","), ",") {
		name, parameter, _ := strings.Cut(entry, ";")
		weight, err := strconv.ParseFloat(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(parameter)), "q="), 64)
		allowed[codingNamed(name)] = err != nil || weight > 0
	}
	return !slices.ContainsFunc(codings, func(coding string) bool {
		if yes, named := allowed[coding]; named {
			return !yes
		}
		return !allowed["*"]
	})
}
