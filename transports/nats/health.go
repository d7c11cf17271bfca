package gulonats

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
)

var errNotPrepared = errors.New("streams and consumers are waiting for the server")

func (t attached) Health(ctx context.Context) error {
	l := t.link.Load()
	if err := l.down(); err != nil {
		return err
	}
	errs := []error{t.flush(ctx, l)}
	if len(t.options.Streams) > 0 {
		errs = append(errs, t.streams.condition.get())
	}
	for _, listener := range t.listeners {
		errs = append(errs, listener.condition.get())
	}
	return errors.Join(errs...)
}

// down says why the link, which may be nil, cannot be used now.
func (l *link) down() error {
	switch {
	case l == nil:
		return errors.New("the connection to NATS has not been made")
	case !l.conn.IsConnected():
		return fmt.Errorf("the connection to NATS is %s", strings.ToLower(l.conn.Status().String()))
	default:
		return nil
	}
}

// condition is the last failure of some background work, or nil while it goes well.
type condition struct{ failure atomic.Pointer[error] }

// set reports whether the work went well until now.
func (c *condition) set(err error) (wasWell bool) {
	before := c.failure.Swap(&err)
	return before == nil || *before == nil || errors.Is(*before, errNotPrepared)
}

func (c *condition) get() error {
	if err := c.failure.Load(); err != nil {
		return *err
	}
	return nil
}
