package main

import (
	"context"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/saga"
)

// Flow is what the steps need.
type Flow struct {
	bus      *bus.Bus
	deadline time.Duration
}

// snippet:start saga
// Checkout is the state of one order.
type Checkout struct {
	Card  string
	Cents int
}

func (f *Flow) checkout() *saga.Saga[Checkout] {
	return saga.New[Checkout]("checkout",
		saga.Start(func(e OrderPlaced) string { return e.Order }, f.placed),
		saga.On(func(e StockReserved) string { return e.Order }, f.reserved),
		saga.On(func(e PaymentTaken) string { return e.Order }, f.paid),
		saga.Timer(f.overdue),
		saga.Late(func(e PaymentTaken) string { return e.Order }, f.refund),
		saga.OnDead(f.soldOut),
	)
}

func (f *Flow) placed(ctx context.Context, s *saga.Instance[Checkout], e OrderPlaced) error {
	s.State = Checkout{Card: e.Card, Cents: e.Cents}
	s.Undo(ReleaseStock{Order: s.ID})
	s.After(f.deadline, PaymentOverdue{})
	return f.bus.Send(ctx, ReserveStock{Order: s.ID, SKU: e.SKU})
}

func (f *Flow) reserved(ctx context.Context, s *saga.Instance[Checkout], _ StockReserved) error {
	return f.bus.Send(ctx, TakePayment{Order: s.ID, Card: s.State.Card, Cents: s.State.Cents})
}

func (*Flow) paid(_ context.Context, s *saga.Instance[Checkout], _ PaymentTaken) error {
	s.Finish()
	return nil
}

func (*Flow) overdue(_ context.Context, s *saga.Instance[Checkout], _ PaymentOverdue) error {
	s.Abort("not paid in time")
	return nil
}

// snippet:end

// snippet:start late
func (f *Flow) refund(ctx context.Context, s *saga.Instance[Checkout], _ PaymentTaken) error {
	if s.Status() == saga.Finished {
		return nil // the same payment, announced twice
	}
	return f.bus.Send(ctx, Refund{Order: s.ID, Cents: s.State.Cents})
}

// snippet:end

// snippet:start dead
func (*Flow) soldOut(_ context.Context, s *saga.Instance[Checkout], cmd ReserveStock) error {
	s.Abort("there is no " + cmd.SKU)
	return nil
}

// snippet:end
