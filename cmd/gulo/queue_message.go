package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/display"
)

type queueMessage struct {
	ID positive `arg:"" help:"The message's id, as gulo queue show lists it."`
}

type wholeMessageJSON struct {
	admin.QueuedMessage
	Envelope envelopeJSON `json:"envelope"`
}

func (c queueMessage) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	m, envelope, err := a.Message(ctx, int64(c.ID))
	if err != nil {
		return err
	}
	return term.print(wholeMessageJSON{m, envelopeJSONOf(envelope)}, func(p *page) {
		rows := slices.DeleteFunc([][]string{
			{"Id", fmt.Sprint(m.ID)}, {"Message", m.Name}, {"Queue", m.Queue}, {"Handler", m.Handler}, {"State", string(m.State)},
			{"Due", moment(m.DueAt)}, {"Holder", holderOf(m)}, {"Attempts", fmt.Sprint(m.Attempts)}, {"Ticket", m.Ticket},
		}, func(row []string) bool { return row[1] == "" })
		p.table(append(rows, envelopeRows(envelope)...))
		if m.Error != "" {
			p.block("\nLast error:\n" + m.Error)
		}
		p.block("\nBody:\n" + display.Body(envelope.Body))
	})
}

// change shows the message, asks, and applies.
func (c queueMessage) change(ctx context.Context, a *admin.Admin, term *terminal, question string, apply func(context.Context, int64) error) error {
	m, _, err := a.Message(ctx, int64(c.ID))
	if err == nil {
		err = term.confirm(ctx, func(p *page) {
			describeMessages(p, []admin.QueuedMessage{m})
			p.line("%s", question)
		})
	}
	if err != nil {
		return err
	}
	return apply(ctx, m.ID)
}

type queueRun struct{ queueMessage }

func (c queueRun) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	err := c.change(ctx, a, term, "Run it now?", a.RunMessage)
	if err != nil {
		return err
	}
	return term.print(map[string]positive{"due": c.ID}, func(p *page) { p.line("Message %d is due, unless it is running already.", c.ID) })
}

type queueCancel struct{ queueMessage }

func (c queueCancel) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	err := c.change(ctx, a, term, "Cancel it for good? If a saga waits for it, it becomes a dead letter.", a.CancelMessage)
	if err != nil {
		return err
	}
	return term.print(map[string]positive{"canceled": c.ID}, func(p *page) {
		p.line("Canceled message %d. If a saga waited for it, that is now stuck: see gulo sagas --stuck.", c.ID)
	})
}
