package queue

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/registry"
	"github.com/gulobus/gulo/message"
)

// foreign decides on a message whose handler this instance does not have.
func (d *delivery) foreign() decision {
	set := d.worker.queue.set
	instances := set.registry.Load()
	if instances == nil {
		// Nothing says whether another instance has it, so the bus's rules bound the wait.
		decided := spendAttempt(d.Attempts, set.config.Retry, unknownHandler("this instance has no handler %s", d.Handler))
		if decided.kind != port.Retried {
			decided.kind, decided.reason = port.Dead, reasonUnknownHandler
		}
		return decided
	}

	decided := d.judge(instances)
	if decided.kind != port.Retried {
		// An instance that has the handler may have started a moment ago.
		err := instances.Refresh(d.ctx)
		if err != nil {
			return putBack(d.Attempts, time.Second, err)
		}
		decided = d.judge(instances)
	}
	if decided.kind == port.Retried {
		d.worker.gate.metForeign.Store(true)
	}
	return decided
}

func (d *delivery) judge(instances *registry.Registry) decision {
	grace := d.worker.queue.set.config.Durability.HandlerGrace
	standing := instances.View().Standing(d.Handler)
	overdue := standing == registry.Absent || (standing == registry.Unknown && time.Since(d.envelope.SentAt) >= grace)
	switch {
	case standing == registry.Retired:
		return decision{kind: port.Discarded, reason: reasonRetired, err: fmt.Errorf("handler %s is retired", d.Handler), attempts: d.Attempts}
	case overdue && instances.MayJudge():
		return deadLetter(d.Attempts, reasonUnknownHandler, unknownHandler(
			"no instance has had handler %s for %s: deploy a build that has it and replay this message, "+
				"or if it is gone for good, declare it with handlers.Retired or forget it with gulo instances", d.Handler, grace))
	}
	return putBack(d.Attempts, d.refetchPause(), unknownHandler("it waits for an instance that has handler %s", d.Handler))
}

func unknownHandler(format string, args ...any) error {
	return &message.Error{Code: message.Unimplemented, Reason: reasonUnknownHandler, Text: fmt.Sprintf(format, args...)}
}

// sharesWithOthers reports whether a handler that is not here is registered on a queue.
func (s *Set) sharesWithOthers(queue string, view *registry.View) bool {
	return slices.ContainsFunc(view.Handlers(), func(h registry.Handler) bool { return h.Queue == queue && s.recipients[h.Operation] == nil })
}

// wanted lists the handlers whose messages a worker here can bring to an end. The empty name is that of a message to reroute.
func (s *Set) wanted(view *registry.View, mayJudge bool) []string {
	ended := []registry.Standing{registry.Retired}
	if mayJudge {
		ended = append(ended, registry.Absent) // or each would hold up its group until the next tending
	}
	return slices.Concat([]string{""}, slices.Sorted(maps.Keys(s.recipients)), view.Operations(ended...))
}
