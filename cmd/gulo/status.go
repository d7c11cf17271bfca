package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/display"
	"github.com/gulobus/gulo/manifest"
)

type statusCommand struct{}

type statusJSON struct {
	Queues     []durability.QueueStats `json:"queues"`
	Schedules  []scheduleJSON          `json:"schedules"`
	StuckSagas map[string]int          `json:"stuck_sagas,omitempty"`
}

type scheduleJSON struct {
	manifest.Schedule
	Next time.Time `json:"next,omitzero"`
}

func (statusCommand) Run(ctx context.Context, a *admin.Admin, named *stores, term *terminal) error {
	status := statusJSON{Queues: []durability.QueueStats{}, Schedules: []scheduleJSON{}}
	queues, err := a.Queues(ctx)
	if kind, _ := kindOf(named.Database); kind == kindRedis && errors.Is(err, admin.ErrNoEnvelopes) {
		return term.print(status, func(p *page) { p.line("Redis answers. It keeps only keys: see gulo keys find.") })
	}
	if err != nil {
		return err
	}
	schedules, err := a.Schedules(ctx)
	if err != nil {
		return err
	}
	status.StuckSagas, err = a.StuckSagas(ctx)
	if err != nil && !errors.Is(err, admin.ErrNoSagas) {
		return err
	}
	status.Queues = append(status.Queues, queues...)
	status.Schedules = each(schedules, func(s admin.Schedule) scheduleJSON { return scheduleJSON(s) })
	return term.print(status, status.describe)
}

func (s statusJSON) describe(p *page) {
	rows := [][]string{{"QUEUE", "READY", "OLDEST", "RUNNING", "SCHEDULED", "DEAD"}}
	for _, q := range s.Queues {
		oldest := ""
		if q.Ready > 0 {
			oldest = display.Span(q.OldestAge)
		}
		rows = append(rows, []string{q.Queue, display.Count(q.Ready), oldest, display.Count(q.Running), display.Count(q.Scheduled), display.Count(q.Dead)})
	}
	if len(s.Queues) == 0 {
		p.line("No durable queue has been used yet.")
	} else {
		p.table(rows)
	}
	for _, q := range s.Queues {
		if q.Paused {
			p.line("The queue %s is paused: see gulo queue resume.", q.Queue)
		}
	}
	for _, saga := range slices.Sorted(maps.Keys(s.StuckSagas)) {
		p.line("The saga %s has %s: see gulo sagas --stuck.", saga, display.Plural(s.StuckSagas[saga], "stuck instance"))
	}

	if len(s.Schedules) > 0 {
		rows = [][]string{{"SCHEDULE", "MESSAGE", "CRON", "TIME ZONE", "NEXT", "ON ITS CLOCK"}}
		for _, schedule := range s.Schedules {
			clock := ""
			if !schedule.Next.IsZero() {
				clock = display.Clock(schedule.Next)
			}
			rows = append(rows, []string{schedule.Name, schedule.Message, schedule.Cron, schedule.TimeZone, moment(schedule.Next), clock})
		}
		p.line("")
		p.table(rows)
	}
}
