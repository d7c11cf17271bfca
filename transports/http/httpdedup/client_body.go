package httpdedup

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/internal/setting"
)

// streamAfter is how long a reply of unknown length is held back before it counts as a stream.
const streamAfter = 2 * time.Second

// awaitBody reads a reply ahead of the caller, and fails if it is cut off, which
// is worth a retry only while the caller has seen none of it. It gives up on a
// stream, and on a reply that is too large for a server to have stored.
func awaitBody(response *http.Response) error {
	mediaType := strings.ToLower(response.Header.Get("Content-Type"))
	switch {
	case response.ContentLength == 0 || response.ContentLength > setting.MaxReplyBytes:
		return nil
	case response.ContentLength > 0:
		_, err := peek(response)
		return err
	case response.StatusCode == http.StatusSwitchingProtocols || strings.HasPrefix(mediaType, "text/event-stream"):
		return nil
	}
	body := &readAhead{ReadCloser: response.Body, done: make(chan struct{})}
	response.Body = body
	go body.fill()
	select {
	case <-body.done:
		if errors.Is(body.err, io.EOF) {
			return nil
		}
		return body.err
	case <-time.After(streamAfter):
		body.handedOver.Store(true)
		return nil
	}
}

// isCorrupt tells a reply that arrived and cannot be decompressed, which a retry would only replay.
func isCorrupt(err error) bool {
	_, corrupt := errors.AsType[flate.CorruptInputError](err)
	return corrupt || errors.Is(err, gzip.ErrHeader) || errors.Is(err, gzip.ErrChecksum)
}

// readAhead is a body whose start is read by a goroutine, so that the wait for it can be given up.
type readAhead struct {
	io.ReadCloser
	handedOver atomic.Bool

	mu    sync.Mutex
	start bytes.Buffer

	// done is closed when fill has made its last read. err is what that returned.
	done chan struct{}
	err  error
}

func (b *readAhead) fill() {
	defer close(b.done)
	chunk := make([]byte, 4096)
	for total := 0; b.err == nil && total <= setting.MaxReplyBytes && !b.handedOver.Load(); {
		var n int
		n, b.err = b.ReadCloser.Read(chunk)
		total += n
		b.mu.Lock()
		b.start.Write(chunk[:n])
		b.mu.Unlock()
	}
}

func (b *readAhead) Read(p []byte) (int, error) {
	n := b.readStart(p)
	if n > 0 || len(p) == 0 {
		return n, nil
	}
	<-b.done // at most one read away
	n = b.readStart(p)
	switch {
	case n > 0:
		return n, nil
	case b.err != nil:
		return 0, b.err
	default:
		return b.ReadCloser.Read(p)
	}
}

func (b *readAhead) readStart(p []byte) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	n, _ := b.start.Read(p) // its only error says that it is empty
	return n
}
