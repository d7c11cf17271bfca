// Package transports connects a bus to a wire that Gulo has no package for. For
// HTTP, gRPC or a supported broker, use the package below this one instead.
//
// Implement [Transport], which opens and closes the wire, and [Attach] it to a
// bus. Declare a [Route] for each kind of call with [Forward] or [Enqueue], and
// give every call that arrives to [Route.Serve]. That authenticates, validates,
// authorizes, deduplicates and logs it, in the same order as Gulo's own transports.
package transports

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
)

// Transport is the life of a wire, which its bus runs. The bus calls Start at
// most once, and Stop once if Start succeeded.
type Transport interface {
	// Name is a short word, such as "mqtt", for errors, health checks and the
	// manifest. Its routes' keys are stored under it: under a new name, live keys run again.
	Name() string
	// Start opens the wire, once the handlers are ready. If it fails, the bus's Start
	// does, and it must leave nothing open. ctx bounds only the start: do not give it to calls.
	Start(ctx context.Context) error
	// Stop takes no more calls, and waits for those in hand. When ctx ends, it
	// cancels them and returns, even if a handler ignores its context.
	Stop(ctx context.Context) error
	// Health says why the wire cannot serve, or is nil. An error makes the bus not ready.
	Health(ctx context.Context) error
}

// Options apply to every route of a transport. The zero value suits most.
type Options struct {
	// Anonymous states that callers without a name may share stored replies.
	// Without it, a route that replays refuses such a caller as Unauthenticated.
	Anonymous bool
	// Header carries the key, for policies that name none. The default is "Idempotency-Key".
	Header string
	// IdempotentWindow is the window of routes' Idempotent policies that give none. The default is 1 hour.
	IdempotentWindow time.Duration
	// MapError gives a code to an error that is not a *message.Error. If it is nil
	// or returns nil, the error is logged and answered as Internal.
	MapError func(error) *message.Error
}

// Attachment is a transport's place on a bus. Get one from [Attach], and declare routes on it before the bus starts.
type Attachment struct {
	transport Transport
	bus       port.Bus
	options   Options

	mu      sync.Mutex
	routes  []*route
	checked bool
	// serving is set from just before the transport's Start until its Stop has returned.
	serving atomic.Bool
}

// Attach makes a bus check, start and stop a transport. It panics once the bus
// has been started. Every other mistake is reported by the bus's Start.
func Attach(b *bus.Bus, transport Transport, options Options) *Attachment {
	a := &Attachment{transport: transport, bus: port.Of(b), options: options}
	a.bus.Attach(lifecycle{a})
	return a
}

func (a *Attachment) add(r *route) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.checked {
		panic("gulo: the route " + r.name + " was added to a transport whose bus has been started")
	}
	a.routes = append(a.routes, r)
}

// lifecycle keeps the methods that are the bus's business out of Attachment's API.
type lifecycle struct{ *Attachment }

func (l lifecycle) Name() string                     { return l.transport.Name() }
func (l lifecycle) Health(ctx context.Context) error { return l.transport.Health(ctx) }

func (l lifecycle) Check() (operations []manifest.Operation, problems []error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checked = true
	if strings.TrimSpace(l.Name()) == "" {
		return nil, []error{fmt.Errorf("transport %T: its Name is blank: return a short word, such as \"mqtt\"", l.transport)}
	}
	declared := map[string]bool{}
	for _, r := range l.routes {
		operation, wrong := r.bind()
		if declared[r.name] {
			wrong = append(wrong, errors.New("it is declared twice: keep one"))
		}
		declared[r.name] = true
		for _, err := range wrong {
			problems = append(problems, fmt.Errorf("%s: %w", r.edge.Name, err))
		}
		if len(wrong) == 0 {
			operations = append(operations, operation)
		}
	}
	return operations, problems
}

func (l lifecycle) Start(ctx context.Context) error {
	l.serving.Store(true) // a call may arrive before Start returns
	err := l.transport.Start(ctx)
	l.serving.Store(err == nil)
	return err
}

func (l lifecycle) Stop(ctx context.Context) error {
	defer l.serving.Store(false)
	return l.transport.Stop(ctx)
}
