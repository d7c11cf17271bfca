package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/cronspec"
	"github.com/gulobus/gulo/manifest"
)

// Schedule is a recurring message, and when it is next due.
type Schedule struct {
	manifest.Schedule
	// Next is in the schedule's own zone. It is zero if the schedule never fires again, or
	// this machine cannot tell its zone, as with "Local" on an instance of the first release.
	Next time.Time
}

// ScheduledMessage is a stored message that is not yet due.
type ScheduledMessage struct {
	// Queue, Name and Handler say where the message waits, its wire name, and whom it is for.
	Queue, Name, Handler string
	MessageID            string
	// Ticket, if set, is the name by which the bus can cancel it.
	Ticket string
	DueAt  time.Time
	// Failure is set if the message waits for a retry.
	Failure *durability.Failure
}

// Schedules returns the recurring messages of [Admin.Manifest], by name.
func (a *Admin) Schedules(ctx context.Context) ([]Schedule, error) {
	served, err := a.Manifest(ctx)
	if err != nil {
		return nil, err
	}
	schedules := make([]Schedule, len(served.Schedules))
	for i, schedule := range served.Schedules {
		schedules[i] = Schedule{schedule, nextOccurrence(schedule)}
	}
	return schedules, nil
}

func nextOccurrence(schedule manifest.Schedule) time.Time {
	location, err := cronspec.Zone(schedule.TimeZone, schedule.Offsets)
	if err != nil {
		return time.Time{}
	}
	spec, err := cronspec.Parse(schedule.Cron, location)
	if err != nil {
		return time.Time{}
	}
	return spec.Next(time.Now()).In(location)
}

// ScheduledMessages returns up to limit delayed messages and retries, soonest first.
func (a *Admin) ScheduledMessages(ctx context.Context, limit int) ([]ScheduledMessage, error) {
	if err := checkLimit(limit); err != nil {
		return nil, err
	}
	if err := a.needEnvelopes(ctx); err != nil {
		return nil, err
	}
	entries, err := a.store.ScheduledEntries(ctx, limit)
	if err != nil {
		return nil, fmt.Errorf("list scheduled messages: %w", err)
	}
	messages := make([]ScheduledMessage, len(entries))
	for i, entry := range entries {
		messages[i] = ScheduledMessage{
			Queue: entry.Queue, Name: entry.Name, Handler: entry.Handler,
			MessageID: entry.MessageID, Ticket: entry.Ticket, DueAt: entry.At, Failure: entry.Failure,
		}
	}
	return messages, nil
}
