package bus

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/retry"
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
func check(b *Bus) error {
	found := &problems{}
	checkOptions(b.options, found)
	binder{options: &b.options, engine: b.Engine(), routes: b.routes, queues: b.queues, found: found}.bind(b.declared)
	b.schedules = bindSchedules(b.options, b.routes, found)
	for name := range b.options.Queues {
		found.addIf(name != defaultQueue && b.queues.Named(name) == nil,
			"queue %q has options, but nothing uses it: name it with handlers.Queue, or mend its spelling", name)
	}

	var served []manifest.Operation
	for _, transport := range b.declared.transports {
		operations, errs := transport.Check()
		served, *found = append(served, operations...), append(*found, errs...)
	}
	checkScopes(b.routes, served, found)
	if len(*found) > 0 {
		return *found
	}
	b.manifest.Store(describe(b, served))
	return nil
}

func checkOptions(o Options, found *problems) {
	if err := o.Durability.Validate(); err != nil {
		*found = append(*found, err)
	}
	found.addIf(o.Durability.EnableMessageDeduplication && o.claimStore() == nil,
		"deduplication is enabled, but there is no store: set Options.Store or Options.ClaimStore, or add a store's fx module")
	found.addIf(o.MaxMessageBytes < 0 || o.ShutdownDelay < 0, "options MaxMessageBytes and ShutdownDelay cannot be negative")
	for _, rule := range o.Retry {
		found.add("option Retry", checkRule(retry.Rule(rule)))
	}
	for name, q := range o.Queues {
		found.addIf(q.Concurrency < 0 || q.HandlerTimeout < 0 || q.PollInterval < 0 || q.MaxCrashes < 0 || q.Capacity < 0 || q.MaxBytes < 0,
			"queue %q has a negative option: make it positive, or zero for the default", name)
		found.addIf(q.SendOnly && (q.InMemory || o.Store == nil),
			"queue %q is in memory and SendOnly, so nothing would handle its messages: make it durable", name)
	}
}

func checkRule(rule retry.Rule) error {
	if rule.Attempts < 0 || rule.Delay < 0 || rule.MaxDelay < 0 {
		return errors.New("a retry rule has a negative field: make it positive, or zero for the default")
	}
	return nil
}

// checkScopes refuses a dedup.Scope that would make an edge and its handler repeats of each other.
func checkScopes(rs *routes, served []manifest.Operation, found *problems) {
	for _, edge := range served {
		if edge.Policy == nil || edge.Policy.OnHandler {
			continue
		}
		behind := rs.byName[edge.Handler].local() // a route that publishes names its event
		if h := rs.byOperation[edge.Handler]; h != nil && h.Handler != nil {
			behind = []*binding{h}
		}
		for _, h := range behind {
			scope, guarded := h.scope()
			chosen := edge.Policy.Scope != "" || h.Handler.Policy.Rules().Scope != ""
			found.addIf(guarded && chosen && scope == cmp.Or(edge.Policy.Scope, edge.Name),
				"%s and its handler %s keep their keys under %q, so each call would meet its own claim: give each a dedup.Scope of its own", edge.Name, h.Operation, scope)
		}
	}
}

// scope returns the name that a handler's keys are stored under.
func (h *binding) scope() (name string, guarded bool) {
	return cmp.Or(h.Handler.Policy.Rules().Scope, h.Operation), h.Handler.Guard != nil
}

// warnAtStart logs what works, but not as its author may think.
func warnAtStart(b *Bus) {
	log := b.observer.Log
	for _, operation := range b.Manifest().Operations {
		h := b.routes.byOperation[operation.Handler]
		if operation.Kind == manifest.KindHandler {
			h = b.routes.byOperation[operation.Name]
		}
		if !b.runner.ClaimsInStore && h != nil && h.Handler != nil && h.Handler.Transactional && operation.Guarantee == manifest.AtLeastOnce {
			log.Warn("claims are kept apart from this handler's transaction, which therefore cannot complete them: "+
				"after a crash between its commit and the claim's completion, a retry takes effect again",
				"operation", operation.Name, "handler", h.Operation)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.routes.byName)) {
		r := b.routes.byName[name]
		if r.byShape[handler.Unary] == nil && len(r.subscribers)+len(r.relays)+len(r.sagaOnly) == 0 && r.remote == nil {
			continue // only streams take it, and they are never queued
		}
		for _, loss := range codec.Losses(r.messageType) {
			log.Warn("part of a message cannot travel through a queue or a broker", "message", name, "problem", loss)
		}
	}
	for _, schedule := range b.schedules {
		if warning := schedule.spec.Warning(); warning != "" {
			log.Warn("a schedule differs from its expression", "schedule", schedule.Name, "problem", warning)
		}
	}
}
