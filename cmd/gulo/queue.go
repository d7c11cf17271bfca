package main

import (
	"context"

	"github.com/gulobus/gulo/admin"
)

type queueCommand struct {
	Show    queueShow    `cmd:"" help:"Show what runs, is being retried, is ready, is blocked and is delayed."`
	Message queueMessage `cmd:"" help:"Show one queued message, with its envelope and body."`
	RunNow  queueRun     `cmd:"" name:"run" help:"Make a delayed or retrying message due now."`
	Cancel  queueCancel  `cmd:"" help:"Delete a queued message that is not running."`
	Pause   queuePause   `cmd:"" help:"Stop every instance from starting a queue's messages. Sends go on."`
	Resume  queueResume  `cmd:"" help:"Let a paused queue run again."`
}

type queuePause struct {
	Queue name `arg:"" help:"The queue's name, as gulo status shows it."`
}

type queueResume queuePause

type pausedJSON struct {
	Queue  string `json:"queue"`
	Paused bool   `json:"paused"`
}

func (c queuePause) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	queue := string(c.Queue)
	err := a.PauseQueue(ctx, queue)
	if err != nil {
		return err
	}
	return term.print(pausedJSON{queue, true}, func(p *page) {
		p.line("Paused the queue %s. Within 2 seconds, no instance will start its messages.", queue)
	})
}

func (c queueResume) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	queue := string(c.Queue)
	err := a.ResumeQueue(ctx, queue)
	if err != nil {
		return err
	}
	return term.print(pausedJSON{queue, false}, func(p *page) { p.line("Resumed the queue %s.", queue) })
}
