package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
)

// snippet:start message

// Pay asks for a payment.
type Pay struct {
	Invoice string `json:"invoice"`
	Cents   int64  `json:"cents"`
}

// MessageName is stored with keys and queued messages, so it never changes.
func (Pay) MessageName() string { return "payments.pay" }

// Validate runs on every transport, before the key is claimed.
func (p Pay) Validate() error {
	if p.Cents <= 0 {
		return errors.New("cents must be positive")
	}
	return nil
}

// snippet:end

// Payment is the reply to [Pay], and the event that follows it.
type Payment struct {
	ID int64 `json:"id"`
}

// MessageName names the event.
func (Payment) MessageName() string { return "payments.made" }

// snippet:start handler
type payments struct{ bus *bus.Bus }

func (p *payments) pay(ctx context.Context, cmd Pay) (made Payment, err error) {
	tx, err := postgres.Tx(ctx)
	if err != nil {
		return made, err
	}
	err = tx.QueryRow(ctx, `INSERT INTO payments (invoice, cents) VALUES ($1, $2) RETURNING id`, cmd.Invoice, cmd.Cents).Scan(&made.ID)
	if err != nil {
		return made, err
	}
	return made, p.bus.Publish(ctx, made) // leaves only if tx commits
}

func (p *payments) handlers() handlers.Set {
	return handlers.Set{
		handlers.Request(p.pay, handlers.Transactional(), handlers.Dedup(dedup.Idempotent(dedup.RejectChangedPayload()))),
		handlers.Event("receipt", sendReceipt),
	}
}

// snippet:end

func sendReceipt(ctx context.Context, made Payment) error {
	slog.InfoContext(ctx, "sending a receipt", "payment", made.ID)
	return nil
}

// snippet:start caller

// callerOf is for demonstration only: it believes a header. A real service verifies a token here.
func callerOf(r *http.Request) (message.Caller, error) {
	return message.Caller{ID: r.Header.Get("X-User")}, nil
}

// snippet:end
