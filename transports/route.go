package transports

import (
	"cmp"
	"errors"
	"reflect"
	"strings"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/forward"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
)

// Route leads one kind of call to the bus, as a message M that is answered with
// an R. Make one with [Forward] or [Enqueue], and share it among calls.
type Route[M message.Message, R any] struct{ route *route }

// Forward declares a route that runs the handler of M and returns its reply. If
// R is struct{}, any handler of M fits, such as a command's. The bus's Start fails
// if none fits, and Forward panics once the bus has been started.
//
// The policy's keys belong to this route alone, and are stored under the
// transport's name and this one. With dedup.Off, only the handler's own policy applies.
func Forward[M message.Message, R any](a *Attachment, name string, policy dedup.Policy) *Route[M, R] {
	r := &route{attachment: a, name: name, policy: policy, message: reflect.TypeFor[M]()}
	if reply := reflect.TypeFor[R](); reply != reflect.TypeFor[struct{}]() {
		r.reply = reply
	}
	a.add(r)
	return &Route[M, R]{r}
}

// Enqueue is [Forward] for a route that sends or publishes M instead of waiting
// for its handler. Its reply is the ID of the stored message. Use it for a broker,
// and acknowledge a message only when Serve has returned.
func Enqueue[M message.Message](a *Attachment, name string, policy dedup.Policy) *Route[M, string] {
	r := &route{attachment: a, name: name, policy: policy, message: reflect.TypeFor[M](), enqueues: true}
	a.add(r)
	return &Route[M, string]{r}
}

// route is a Route without its types.
type route struct {
	attachment *Attachment
	name       string
	policy     dedup.Policy
	// reply is nil if any handler will do.
	message, reply reflect.Type
	enqueues       bool

	edge *forward.Edge
	// fingerprint is set if the route's own policy replays.
	fingerprint fingerprint.Func
}

// bind finds the route's handler, and returns its entry in the manifest or all that is wrong.
func (r *route) bind() (_ manifest.Operation, problems []error) {
	report := func(err error) {
		if err != nil {
			problems = append(problems, err)
		}
	}
	b, options, transport := r.attachment.bus, r.attachment.options, r.attachment.transport.Name()
	// The transport's name keeps the route's claims apart from those of a handler that is named alike.
	e := &forward.Edge{Name: transport + " " + r.name, Log: b.Observer().Log, Enqueues: r.enqueues, MapError: options.MapError}
	r.edge = e
	if strings.TrimSpace(r.name) == "" {
		report(errors.New("a route's name is blank: give it the one that its keys are stored under"))
	}

	var err error
	e.Guard, err = b.Engine().Guard(dedup.Operation{Name: e.Name, Header: options.Header, IdempotentWindow: options.IdempotentWindow}, r.policy)
	report(err)
	if r.policy.Rules().Kind == dedup.KindIdempotent {
		r.fingerprint, err = fingerprint.For(r.message)
		report(err)
	}
	if r.enqueues {
		e.Target, err = b.Enqueuer(r.message)
	} else {
		e.Target, err = b.Target(r.message, r.reply, handler.Unary)
	}
	report(err)
	if len(problems) > 0 {
		return manifest.Operation{}, problems
	}
	e.HandlerHeader = forward.TargetHeader(e.Target, cmp.Or(e.Guard.Rules().Header, options.Header))
	e.NeedsCaller = e.Replays() && !options.Anonymous
	return e.Target.Describe(manifest.Kind(transport), e.Name, e.Guard.Rules(), e.HandlerHeader), nil
}
