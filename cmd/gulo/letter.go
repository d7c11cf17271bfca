package main

import (
	"context"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/display"
)

type deadShow struct {
	ID positive `arg:"" help:"The dead letter's id."`
}

func (c deadShow) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	letter, err := a.DeadLetter(ctx, int64(c.ID))
	if err != nil {
		return err
	}
	return term.print(wholeLetterJSON{letterJSONOf(letter), envelopeJSONOf(letter)}, func(p *page) {
		rows := [][]string{
			{"Id", fmt.Sprint(letter.ID)},
			{"Message", letter.Name},
			{"Queue", letter.Queue},
			{"Handler", letter.Handler},
			{"Reason", letter.Reason},
			{"Attempts", fmt.Sprint(letter.Attempts)},
			{"Died", moment(letter.DiedAt)},
		}
		for _, field := range display.Envelope(letter.Envelope) {
			rows = append(rows, []string{field.Name, field.Value})
		}
		p.table(rows)
		p.block("\nError:\n" + letter.Error + "\n")
		if letter.Undecodable != nil {
			p.line("The envelope cannot be read (%v). Its stored bytes:", letter.Undecodable)
		} else {
			p.line("Body:")
		}
		p.block(display.Body(letter.Envelope.Body))
	})
}

type letterJSON struct {
	ID        int64     `json:"id"`
	Queue     string    `json:"queue"`
	Name      string    `json:"name"`
	Handler   string    `json:"handler"`
	MessageID string    `json:"message_id"`
	Reason    string    `json:"reason"`
	Error     string    `json:"error"`
	Attempts  int       `json:"attempts"`
	DiedAt    time.Time `json:"died_at"`
}

func letterJSONOf(l admin.DeadLetter) letterJSON {
	return letterJSON{
		ID: l.ID, Queue: l.Queue, Name: l.Name, Handler: l.Handler, MessageID: l.Envelope.ID,
		Reason: l.Reason, Error: l.Error, Attempts: l.Attempts, DiedAt: l.DiedAt.UTC(),
	}
}

type wholeLetterJSON struct {
	letterJSON
	Envelope envelopeJSON `json:"envelope"`
}

type envelopeJSON struct {
	Key           string            `json:"key,omitempty"`
	Caller        string            `json:"caller,omitempty"`
	Tenant        string            `json:"tenant,omitempty"`
	Group         string            `json:"group,omitempty"`
	CorrelationID string            `json:"correlation_id,omitempty"`
	CausationID   string            `json:"causation_id,omitempty"`
	TraceParent   string            `json:"traceparent,omitempty"`
	TraceState    string            `json:"tracestate,omitempty"`
	Headers       map[string]string `json:"headers,omitempty"`
	SentAt        time.Time         `json:"sent_at,omitzero"`
	ExpiresAt     time.Time         `json:"expires_at,omitzero"`
	ContentType   string            `json:"content_type,omitempty"`
	Undecodable   string            `json:"undecodable,omitempty"`
	// A body that is not UTF-8 is in BodyBase64, so that either way it is exact.
	Body       string `json:"body,omitempty"`
	BodyBase64 []byte `json:"body_base64,omitempty"`
}

func envelopeJSONOf(l admin.DeadLetter) envelopeJSON {
	e := l.Envelope
	shown := envelopeJSON{
		Key: e.Key, Caller: e.Caller.ID, Tenant: e.Caller.Tenant, Group: e.Group,
		CorrelationID: e.CorrelationID, CausationID: e.CausationID, TraceParent: e.TraceParent, TraceState: e.TraceState,
		Headers: e.Headers, SentAt: e.SentAt.UTC(), ExpiresAt: e.ExpiresAt.UTC(), ContentType: e.ContentType,
	}
	if l.Undecodable != nil {
		shown.Undecodable = l.Undecodable.Error()
	}
	if utf8.Valid(e.Body) {
		shown.Body = string(e.Body)
	} else {
		shown.BodyBase64 = e.Body
	}
	return shown
}
