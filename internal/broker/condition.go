package broker

import (
	"errors"
	"sync/atomic"
)

// ErrNotPrepared is the condition of work that has not yet reached its broker.
var ErrNotPrepared = errors.New("the transport is waiting for the server")

// Condition is the last failure of some background work, for a health check. The zero value is well.
type Condition struct{ failure atomic.Pointer[error] }

// Set records a failure, or with nil a success. It reports whether nothing had
// failed until now, so that an outage is logged once.
func (c *Condition) Set(err error) (wasWell bool) {
	before := c.failure.Swap(&err)
	return before == nil || *before == nil || errors.Is(*before, ErrNotPrepared)
}

// Err returns nil while the work goes well.
func (c *Condition) Err() error {
	if err := c.failure.Load(); err != nil {
		return *err
	}
	return nil
}
