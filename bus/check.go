package bus

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/manifest"
)

// problems collects all that is wrong with a configuration, to report it at once.
type problems []error

func (p *problems) addIf(wrong bool, format string, args ...any) {
	if wrong {
		*p = append(*p, fmt.Errorf(format, args...))
	}
}

// add records err, if there is one, as a problem of subject.
func (p *problems) add(subject string, err error) {
	p.addIf(err != nil, "%s: %w", subject, err)
}

func (p problems) Error() string {
	lines := make([]string, len(p))
	for i, problem := range p {
		lines[i] = "\n  - " + strings.ReplaceAll(problem.Error(), "\n", "\n  - ")
	}
	slices.Sort(lines) // the order of registration, which fx shuffles, must not show
	return "the bus is misconfigured:" + strings.Join(slices.Compact(lines), "")
}

func (p problems) Unwrap() []error { return p }

// check binds all that was declared, without I/O.
func (b *Bus) check() error {
	b.byType, b.byName = map[reflect.Type]*route{}, map[string]*route{}
	b.operations, b.queues = map[string]*binding{}, map[string]*queue{}

	var found problems
	b.checkOptions(&found)
	for _, h := range b.declared.handlers {
		b.bindHandler(handler.Opaque(h).Definition(), &found)
	}
	b.bindBrokers(&found)
	for _, r := range b.byName {
		slices.SortFunc(r.subscribers, func(x, y *binding) int { return cmp.Compare(x.operation, y.operation) })
	}
	b.bindSchedules(&found)
	for name := range b.options.Queues {
		found.addIf(name != defaultQueue && b.queues[name] == nil,
			"queue %q has options, but nothing uses it: name it with handlers.Queue, or mend its spelling", name)
	}

	var served []manifest.Operation
	for _, transport := range b.declared.transports {
		operations, errs := transport.Check()
		served, found = append(served, operations...), append(found, errs...)
	}
	if len(found) > 0 {
		return found
	}
	b.manifest.Store(b.describe(served))
	return nil
}

func (b *Bus) checkOptions(found *problems) {
	o := b.options
	if err := o.Durability.Validate(); err != nil {
		*found = append(*found, err)
	}
	found.addIf(o.Durability.EnableMessageDeduplication && b.claimStore == nil,
		"deduplication is enabled, but there is no store: set Options.Store or Options.ClaimStore, or add a store's fx module")
	found.addIf(o.MaxMessageBytes < 0 || o.ShutdownDelay < 0, "options MaxMessageBytes and ShutdownDelay cannot be negative")
	for _, rule := range o.Retry {
		found.add("option Retry", checkRule(retry.Rule(rule)))
	}
	for name, q := range o.Queues {
		found.addIf(q.Concurrency < 0 || q.HandlerTimeout < 0 || q.PollInterval < 0 || q.MaxCrashes < 0 || q.Capacity < 0,
			"queue %q has a negative option: make it positive, or zero for the default", name)
		found.addIf(q.SendOnly && (q.InMemory || b.store == nil),
			"queue %q is in memory and SendOnly, so nothing would handle its messages: make it durable", name)
	}
}

func checkRule(rule retry.Rule) error {
	if rule.Attempts < 0 || rule.Delay < 0 || rule.MaxDelay < 0 {
		return errors.New("a retry rule has a negative field: make it positive, or zero for the default")
	}
	return nil
}

// addRoute returns the route of a message type, and makes it known.
func (b *Bus) addRoute(t reflect.Type) (*route, error) {
	r, err := b.routeOf(t)
	if err == nil && b.byName[r.name] == nil {
		r.byShape = map[handler.Shape]*binding{}
		b.byName[r.name], b.byType[valueType(t)], b.byType[reflect.PointerTo(valueType(t))] = r, r, r
	}
	return r, err
}

func (b *Bus) bindHandler(definition *handler.Definition, found *problems) {
	if definition == nil {
		found.addIf(true, "a zero handlers.Handler was registered: make one with handlers.Request, Command or Event")
		return
	}
	r, err := b.addRoute(definition.Message)
	if err != nil {
		found.add("handler of "+definition.Message.String(), err)
		return
	}
	h := &binding{Definition: *definition, name: r.name, operation: r.name}
	if suffix := cmp.Or(h.Subscriber, string(h.Shape)); suffix != "" || h.IsEvent {
		h.operation += "/" + suffix
	}
	subject := "handler " + h.operation
	if b.operations[h.operation] != nil {
		found.add(subject, errors.New("it is registered twice: a message has one Request or Command handler, and an event's subscribers each need a name of their own"))
		return
	}
	b.operations[h.operation] = h
	if h.IsEvent {
		r.subscribers = append(r.subscribers, h)
	} else {
		r.byShape[h.Shape] = h
	}

	b.checkHandler(h, subject, found)
	guarded := dedup.Operation{Name: h.operation, Stream: h.Shape != handler.Unary}
	if !h.Shape.ReceivesStream() {
		guarded.Message = h.Message
	}
	h.guard, err = b.deduplicator.Engine().Guard(guarded, h.Policy)
	found.add(subject, err)
	h.keyHeader = strings.ToLower(h.Policy.Rules().Header)

	if h.Shape == handler.Unary {
		h.queue = b.addQueue(cmp.Or(h.Queue, defaultQueue), found)
	}
	h.Retry = b.retryRules(h.Retry)
	for _, wrap := range slices.Backward(h.Middleware) {
		h.Handle = wrap(h.Handle)
	}
	for _, wrap := range slices.Backward(b.options.Middleware) {
		h.Handle = wrap(h.Handle)
	}
}

func (b *Bus) checkHandler(h *binding, subject string, found *problems) {
	if err := text.CheckName(h.Subscriber); h.IsEvent && err != nil {
		found.add(subject, fmt.Errorf("the subscriber's name %w", err))
	}
	found.addIf(len(h.operation) > text.MaxName, "%s: its name and its message's are over %d bytes together: shorten them", subject, text.MaxName)
	found.addIf(h.Transactional && b.store == nil,
		"%s: it is transactional, but the bus has no SQL store: set Options.Store, or add postgres.Module or sqlite.Module", subject)
	found.addIf(h.Isolation != sql.LevelDefault && !h.Transactional, "%s: handlers.Isolation needs handlers.Transactional", subject)
	found.addIf(h.Timeout < 0, "%s: its timeout is negative", subject)
	found.addIf(h.Shape != handler.Unary && (h.Queue != "" || len(h.Retry) > 0), "%s: a stream is never queued: remove handlers.Queue and handlers.Retry", subject)
	found.addIf(h.Policy.Rules().Kind == dedup.KindIdempotent && h.Reply != nil && h.Reply.Kind() == reflect.Interface,
		"%s: its reply is the interface %s, which a replay could not restore: use a concrete type", subject, h.Reply)
	for _, authorizer := range h.Authorizers {
		found.addIf(authorizer.Message != h.Message, "%s: its handlers.Authorize takes a %s, but the message is a %s", subject, authorizer.Message, h.Message)
	}
	for _, rule := range h.Retry {
		found.add(subject, checkRule(rule))
	}
}

// retryRules returns a handler's own rules, followed by the bus's.
func (b *Bus) retryRules(own []retry.Rule) []retry.Rule {
	rules := slices.Clone(own)
	for _, rule := range b.options.Retry {
		rules = append(rules, retry.Rule(rule))
	}
	return rules
}

func (b *Bus) addQueue(name string, found *problems) *queue {
	if err := text.CheckName(name); err != nil {
		found.addIf(true, "the name of queue %q %w", name, err)
	}
	if b.queues[name] == nil {
		b.queues[name] = newQueue(b, name, b.options.Queues[name].withDefaults())
	}
	return b.queues[name]
}

func (b *Bus) describe(served []manifest.Operation) *manifest.Manifest {
	m := &manifest.Manifest{Operations: append([]manifest.Operation{}, served...), Queues: []manifest.Queue{}, Schedules: []manifest.Schedule{}}
	for _, h := range b.operations {
		if h.relay != nil {
			continue
		}
		operation := port.Describe(manifest.KindHandler, h.operation, h.guard.Rules(), h.Transactional && b.sharesStore)
		operation.Message, operation.Subscriber, operation.Transactional = h.name, h.Subscriber, h.Transactional
		if h.queue != nil {
			operation.Queue = h.queue.name
		}
		m.Operations = append(m.Operations, operation)
	}
	slices.SortFunc(m.Operations, func(x, y manifest.Operation) int {
		return cmp.Or(cmp.Compare(x.Name, y.Name), cmp.Compare(x.Kind, y.Kind), cmp.Compare(x.Handler, y.Handler))
	})
	for _, name := range slices.Sorted(maps.Keys(b.queues)) {
		q := b.queues[name]
		described := manifest.Queue{Name: name, Durable: q.memory == nil}
		if !q.options.SendOnly {
			described.Concurrency = q.options.Concurrency
		}
		m.Queues = append(m.Queues, described)
	}
	for _, r := range b.recurring {
		m.Schedules = append(m.Schedules, manifest.Schedule{Name: r.Name, Cron: r.Cron, TimeZone: r.Location.String(), Message: r.messageName})
	}
	slices.SortFunc(m.Schedules, func(x, y manifest.Schedule) int { return cmp.Compare(x.Name, y.Name) })
	return m
}
