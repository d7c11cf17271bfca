package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/display"
	"github.com/gulobus/gulo/message"
)

type deadShow struct {
	ID positive `arg:"" help:"The dead letter's id."`
}

func (c deadShow) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	letter, err := a.DeadLetter(ctx, int64(c.ID))
	if err != nil {
		return err
	}
	story, err := a.ExplainDead(ctx, letter)
	if err != nil {
		term.note("Its key and history cannot be read: %s", redact(err.Error()))
	}
	return term.print(wholeLetterJSONOf(letter, story), func(p *page) {
		rows := [][]string{
			{"Id", fmt.Sprint(letter.ID)},
			{"Message", letter.Name},
			{"Queue", letter.Queue},
			{"Handler", letter.Handler},
			{"Reason", letter.Reason},
			{"Attempts", fmt.Sprint(letter.Attempts)},
			{"Died", moment(letter.DiedAt)},
		}
		envelope := letter.Envelope
		envelope.Key = cmp.Or(story.Key, envelope.Key)
		p.table(append(rows, envelopeRows(envelope)...))
		p.block("\nError:\n" + letter.Error)
		if story.Obstacle != "" {
			p.line("")
			p.line("%s", story.Obstacle)
		}
		section(p, "Earlier deaths", story.Replays, describeReplays)
		section(p, "Claims of its key", story.Claims, describeClaims)
		p.line("")
		if letter.Undecodable != nil {
			p.line("The envelope cannot be read (%v). Its stored bytes:", letter.Undecodable)
		} else {
			p.line("Body:")
		}
		p.block(display.Body(letter.Envelope.Body))
	})
}

func envelopeRows(envelope message.Envelope) [][]string {
	return each(display.Envelope(envelope), func(field display.Field) []string { return []string{field.Name, field.Value} })
}

func describeReplays(p *page, replays []admin.Replay) {
	p.table(slices.Insert(each(replays, func(r admin.Replay) []string {
		return []string{display.Time(r.DiedAt), display.Time(r.ReplayedAt), r.Reason, r.Error}
	}), 0, []string{"DIED", "REPLAYED", "REASON", "ERROR"}))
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
	Key      string       `json:"key,omitempty"`
	Obstacle string       `json:"obstacle,omitempty"`
	Replays  []replayJSON `json:"replays,omitempty"`
	Claims   []claimJSON  `json:"claims,omitempty"`
}

type replayJSON struct {
	DiedAt     time.Time `json:"died_at"`
	ReplayedAt time.Time `json:"replayed_at"`
	Reason     string    `json:"reason"`
	Error      string    `json:"error"`
}

func wholeLetterJSONOf(letter admin.DeadLetter, story admin.DeadStory) wholeLetterJSON {
	shown := wholeLetterJSON{
		letterJSON: letterJSONOf(letter), Envelope: envelopeJSONOf(letter.Envelope), Key: story.Key, Obstacle: story.Obstacle,
		Replays: each(story.Replays, func(r admin.Replay) replayJSON {
			return replayJSON{r.DiedAt.UTC(), r.ReplayedAt.UTC(), r.Reason, r.Error}
		}),
		Claims: each(story.Claims, claimJSONOf),
	}
	if letter.Undecodable != nil {
		shown.Envelope.Undecodable = letter.Undecodable.Error()
	}
	return shown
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

func envelopeJSONOf(e message.Envelope) envelopeJSON {
	shown := envelopeJSON{
		Key: e.Key, Caller: e.Caller.ID, Tenant: e.Caller.Tenant, Group: e.Group,
		CorrelationID: e.CorrelationID, CausationID: e.CausationID, TraceParent: e.TraceParent, TraceState: e.TraceState,
		Headers: e.Headers, SentAt: e.SentAt.UTC(), ExpiresAt: e.ExpiresAt.UTC(), ContentType: e.ContentType,
	}
	if utf8.Valid(e.Body) {
		shown.Body = string(e.Body)
	} else {
		shown.BodyBase64 = e.Body
	}
	return shown
}
