package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

const (
	// auditPatience bounds each write to the audit.
	auditPatience = 2 * time.Second
	maxAuditText  = 2000
)

// AuditRecord is a line of the audit, which records what is changed through an [Admin] for 400 days.
type AuditRecord struct {
	ID int64     `json:"id"`
	At time.Time `json:"at"`
	// Operator is the ID of the context's caller: see message.WithCaller.
	Operator string `json:"operator"`
	// Action is one of replay, discard, release, resolve, pause, resume, run, cancel, abort, skip, forget and erase.
	Action  string `json:"action"`
	Subject string `json:"subject"`
	// Finished is false while the change runs, and if its process died. Part of it may then have been made.
	Finished bool `json:"finished"`
	// Count is how many things it changed, and Error why it stopped.
	Count int    `json:"count"`
	Error string `json:"error,omitempty"`
}

// Audit returns up to limit changes, newest first. before is 0, or the last ID of the page before. It fails with [ErrUnsupported].
func (a *Admin) Audit(ctx context.Context, before int64, limit int) ([]AuditRecord, error) {
	err := checkLimit(limit)
	if err == nil {
		err = a.needRecords(ctx)
	}
	if err != nil {
		return nil, err
	}
	changes, err := a.inspection.Audit(ctx, cmp.Or(before, math.MaxInt64), limit)
	if err != nil {
		return nil, fmt.Errorf("read the audit: %w", err)
	}
	return each(changes, func(c inspect.Change) AuditRecord { return AuditRecord(c) }), nil
}

// audited records a change before it is made, so that a crash cannot hide it. The change goes
// ahead without its record, since it may be the cure for what is wrong with the store.
func (a *Admin) audited(ctx context.Context, action, subject string, change func() (int, error)) (int, error) {
	record := inspect.Change{
		Operator: text.Storable(message.CallerFrom(ctx).ID, text.MaxName), Action: action, Subject: text.Storable(subject, maxAuditText),
	}
	begun := a.writeAudit(ctx, &record, func(ctx context.Context) (err error) {
		err = a.needRecords(ctx)
		if err == nil {
			record.ID, err = a.inspection.BeginAudit(ctx, record)
		}
		return err
	})
	count, err := change()
	record.Count = count
	if err != nil {
		record.Error = text.Storable(err.Error(), maxAuditText)
	}
	if begun {
		a.writeAudit(context.WithoutCancel(ctx), &record, func(ctx context.Context) error { return a.inspection.EndAudit(ctx, record) })
	}
	return count, err
}

// auditedOne is audited for a change to one thing.
func (a *Admin) auditedOne(ctx context.Context, action, subject string, change func() error) error {
	_, err := a.audited(ctx, action, subject, func() (int, error) {
		err := change()
		if err != nil {
			return 0, err
		}
		return 1, nil
	})
	return err
}

func (a *Admin) writeAudit(ctx context.Context, record *inspect.Change, write func(context.Context) error) (written bool) {
	limited, cancel := context.WithTimeout(ctx, auditPatience)
	defer cancel()
	err := write(limited)
	if err != nil && !errors.Is(err, ErrUnsupported) && !errors.Is(err, ErrNoEnvelopes) {
		slog.WarnContext(ctx, "an operator's change could not be written to the audit",
			"operator", record.Operator, "action", record.Action, "subject", record.Subject, "error", err)
	}
	return err == nil
}
