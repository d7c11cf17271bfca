package edge

import (
	"bufio"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"

	"github.com/felixge/httpsnoop"
)

// capture holds a response back, so that its claim is settled before the caller
// is answered. A success that is flushed, and any response past the limit, goes out as it is written.
type capture struct {
	w       http.ResponseWriter
	limit   int
	answers *Answers
	// outerEncoding is that of middleware around the guard, which will encode a replay by itself.
	outerEncoding []string

	status int
	header http.Header // as it was when the status was written
	body   []byte
	// sent says that the status has gone out, and tooLarge that body is not the whole of it.
	sent, tooLarge bool
}

func newCapture(w http.ResponseWriter, limit int, answers *Answers) *capture {
	return &capture{w: w, limit: limit, answers: answers, outerEncoding: w.Header()["Content-Encoding"]}
}

func (c *capture) writer() http.ResponseWriter {
	return httpsnoop.Wrap(c.w, httpsnoop.Hooks{
		WriteHeader: func(httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc { return c.writeHeader },
		Write:       func(httpsnoop.WriteFunc) httpsnoop.WriteFunc { return c.Write },
		ReadFrom: func(httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(source io.Reader) (int64, error) { return io.Copy(c, source) }
		},
		Flush: func(flush httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() {
				if c.startStreaming() {
					flush()
				}
			}
		},
		FlushError: func(flush httpsnoop.FlushErrorFunc) httpsnoop.FlushErrorFunc {
			return func() error {
				if c.startStreaming() {
					return flush()
				}
				return nil
			}
		},
		Hijack: func(hijack httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) {
				conn, buffered, err := hijack()
				if err == nil {
					c.status, c.sent = http.StatusSwitchingProtocols, true
				}
				return conn, buffered, err
			}
		},
	})
}

func (c *capture) writeHeader(status int) {
	switch {
	case c.status != 0:
	case status < http.StatusOK:
		c.w.WriteHeader(status)
	default:
		c.status, c.header = status, c.w.Header().Clone()
	}
}

// Write keeps what it is given even if the client has gone, since a retry will want it.
func (c *capture) Write(p []byte) (int, error) {
	c.writeHeader(http.StatusOK)
	if !c.tooLarge && len(c.body)+len(p) > c.limit {
		c.send()
		c.body, c.tooLarge = nil, true
	}
	if c.tooLarge {
		return c.w.Write(p)
	}
	c.body = append(c.body, p...)
	if c.sent {
		_, _ = c.w.Write(p)
	}
	return len(p), nil
}

func (c *capture) startStreaming() bool {
	c.writeHeader(http.StatusOK)
	if c.succeeded() {
		c.send()
	}
	return c.sent
}

func (c *capture) succeeded() bool {
	return IsSuccess(c.status) || (c.answers.RedirectsSucceed && isRedirect(c.status))
}

// send writes what has been held back.
func (c *capture) send() {
	if c.sent || c.status == 0 {
		return
	}
	c.sent = true
	// Headers that were set after the status are trailers, or nothing.
	if header := c.w.Header(); !maps.EqualFunc(header, c.header, slices.Equal) {
		later := maps.Clone(header)
		defer func() {
			for name := range c.header {
				delete(header, name)
			}
			maps.Copy(header, later)
		}()
		clear(header)
		maps.Copy(header, c.header)
	}
	c.w.WriteHeader(c.status)
	if len(c.body) > 0 {
		_, _ = c.w.Write(c.body) // it fails only if the client has gone
	}
}

// stored returns the response with the named headers, or nil if it is too large to keep.
func (c *capture) stored(r *http.Request, headers []string) []byte {
	if c.tooLarge {
		return nil
	}
	response := Response{Status: c.status, Body: c.body}
	for _, name := range headers {
		if name == "Content-Encoding" && slices.Equal(c.header[name], c.outerEncoding) {
			continue
		}
		for _, value := range c.header[name] {
			response.Fields = append(response.Fields, Field{name, value})
		}
	}
	if values, set := c.header["Content-Type"]; set && len(values) == 0 {
		response.Fields = append(response.Fields, noContentType)
	}
	if !accepts(r, response.codings()) {
		response.Fields = append(response.Fields, fixedEncoding)
	}
	return response.Encode()
}
