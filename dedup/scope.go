package dedup

import (
	"fmt"
	"reflect"
)

// scopeUse is one scope as it applies to one type of message.
type scopeUse struct {
	scope   string
	message reflect.Type
}

// reserveScope returns the name of another handler that stores keys for the same message under scope, or "".
// Both would be given one event, and the second would drop it as a repeat of the first.
func (e *Engine) reserveScope(scope string, operation Operation) (rival string) {
	if e == nil || operation.Message == nil || operation.Stream {
		return ""
	}
	use := scopeUse{scope, operation.Message}
	if use.message.Kind() == reflect.Pointer {
		use.message = use.message.Elem()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	owner, reserved := e.scopeOwners[use]
	if reserved && owner != operation.Name {
		return owner
	}
	e.scopeOwners[use] = operation.Name
	return ""
}

// checkNesting fails if a Scope has made the call a repeat of the operation that makes it.
// Left alone it would answer ErrInFlight, and its client would retry for ever.
func (c *claim) checkNesting() error {
	for outer := c.enclosing; outer != nil; outer = outer.enclosing {
		if outer.id == c.id && outer.guard.operation != c.guard.operation && !outer.hasEnded() {
			return fmt.Errorf("%s runs within %s, and both store their keys under %q: remove one of their policies, or change its dedup.Scope",
				c.guard.operation, outer.guard.operation, c.guard.scope)
		}
	}
	return nil
}
