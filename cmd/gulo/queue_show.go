package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/display"
)

type queueShow struct {
	Queue name     `arg:"" help:"The queue's name, as gulo status shows it."`
	Limit positive `default:"10" help:"Show at most this many messages of each state."`
}

type queueJSON struct {
	admin.QueueDetail
	// These cover the last hour.
	Levels   []admin.QueueLevel    `json:"levels"`
	Activity []durability.Activity `json:"activity"`
}

func (c queueShow) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	detail, err := a.Queue(ctx, string(c.Queue), int(c.Limit))
	if err != nil {
		return err
	}
	levels, err := a.Levels(ctx, time.Hour)
	if err != nil && !errors.Is(err, admin.ErrUnsupported) {
		return err
	}
	activity, err := a.Activity(ctx, time.Hour)
	if err != nil {
		return err
	}
	shown := queueJSON{
		QueueDetail: detail,
		Levels:      slices.DeleteFunc(append([]admin.QueueLevel{}, levels...), func(l admin.QueueLevel) bool { return l.Queue != detail.Queue }),
		Activity:    slices.DeleteFunc(append([]durability.Activity{}, activity...), func(a durability.Activity) bool { return a.Queue != detail.Queue }),
	}
	return term.print(shown, shown.describe)
}

func (q queueJSON) describe(p *page) {
	if q.Paused {
		p.line("The queue is paused: see gulo queue resume.")
	}
	var messages []admin.QueuedMessage
	counts := make([][]string, len(q.Lists))
	for i, list := range q.Lists {
		counts[i], messages = []string{string(list.State), display.Count(list.Count)}, append(messages, list.Messages...)
	}
	p.table(counts)
	p.line("")
	q.describeHour(p)
	if len(q.Groups) > 0 {
		p.line("")
		p.table(slices.Insert(each(q.Groups, func(g admin.BlockedGroup) []string {
			first := "a worker"
			if g.First != nil {
				first = fmt.Sprintf("%d, %s", g.First.ID, g.First.State)
			}
			return []string{g.Group, display.Count(g.Blocked), first}
		}), 0, []string{"GROUP", "BLOCKED", "WAITS FOR"}))
	}
	if len(messages) > 0 {
		p.line("")
		describeMessages(p, messages)
	}
}

func (q queueJSON) describeHour(p *page) {
	now := time.Now()
	depth, age, deliveries := display.NewSeries(now, time.Hour), display.NewSeries(now, time.Hour), display.NewSeries(now, time.Hour)
	for _, level := range q.Levels {
		depth.Raise(level.Minute, level.Ready)
		age.Raise(level.Minute, int(level.OldestAge/time.Second))
	}
	for _, minute := range q.Activity {
		deliveries.Raise(minute.Minute, minute.Handled+minute.Retried+minute.Dead)
	}
	p.table([][]string{
		{"LAST HOUR", "BY MINUTE", "PEAK"},
		{"depth", depth.Sparkline(), display.Count(depth.Peak())},
		{"oldest age", age.Sparkline(), display.Span(time.Duration(age.Peak()) * time.Second)},
		{"deliveries", deliveries.Sparkline(), display.Count(deliveries.Peak())},
	})
}

func describeMessages(p *page, messages []admin.QueuedMessage) {
	p.table(slices.Insert(each(messages, func(m admin.QueuedMessage) []string {
		due := ""
		if !m.DueAt.IsZero() {
			due = display.Relative(m.DueAt)
		}
		return []string{fmt.Sprint(m.ID), string(m.State), m.Queue, cmp.Or(m.Handler, m.Name), m.Group, due, holderOf(m), fmt.Sprint(m.Attempts), display.Clip(errorWidth, m.Error)}
	}), 0, []string{"ID", "STATE", "QUEUE", "HANDLER", "GROUP", "DUE", "HOLDER", "ATTEMPTS", "LAST ERROR"}))
}

func holderOf(m admin.QueuedMessage) string {
	if m.Holder == nil {
		return ""
	}
	return m.Holder.Host + " (" + m.Holder.ID + ")"
}
