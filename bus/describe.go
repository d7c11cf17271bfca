package bus

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gulobus/gulo/internal/cronspec"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/manifest"
)

// describe returns the manifest of a bus that has passed its checks, but for its queues, which change. served is its transports' part.
func describe(b *Bus, served []manifest.Operation) *manifest.Manifest {
	m := &manifest.Manifest{
		Operations: append([]manifest.Operation{}, served...), Schedules: []manifest.Schedule{},
		Retired: slices.Sorted(maps.Keys(b.routes.retired)),
	}
	for _, h := range b.routes.byOperation {
		if h.Relay != nil {
			m.Relays = append(m.Relays, h.Operation)
		} else {
			m.Operations = append(m.Operations, h.describe(b.runner.ClaimsInStore))
		}
	}
	slices.Sort(m.Relays)
	slices.SortFunc(m.Operations, func(x, y manifest.Operation) int {
		return cmp.Or(cmp.Compare(x.Name, y.Name), cmp.Compare(x.Kind, y.Kind), cmp.Compare(x.Handler, y.Handler))
	})
	for _, r := range b.schedules {
		m.Schedules = append(m.Schedules, manifest.Schedule{
			Name: r.Name, Cron: r.Cron, TimeZone: r.Location.String(), Offsets: cronspec.Offsets(r.Location), Message: r.messageName,
		})
	}
	slices.SortFunc(m.Schedules, func(x, y manifest.Schedule) int { return cmp.Compare(x.Name, y.Name) })
	return m
}

func (h *binding) describe(claimsInStore bool) manifest.Operation {
	transactional := h.definition.Transactional || h.definition.Step != nil
	operation := port.Describe(manifest.KindHandler, h.Operation, h.Handler.Guard.Rules(), transactional && claimsInStore)
	operation.Message, operation.Subscriber = h.MessageName, h.definition.Subscriber
	operation.Transactional, operation.UpgradesTo = transactional, h.upgradesTo
	if batch := h.definition.Batch; batch != nil {
		operation.BatchSize = batch.Size
	}
	if step := h.definition.Step; step != nil {
		operation.Saga = step.Saga
	}
	if h.Queue != nil && !h.IsHook && h.definition.Step.Routed() { // without a queue, other instances send it nothing
		operation.Queue = h.Queue.Name
	}
	return operation
}
