package main

import (
	"context"
	"errors"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
)

const tables = `
	CREATE TABLE stock (sku TEXT PRIMARY KEY, items INTEGER NOT NULL);
	CREATE TABLE reservations (order_id TEXT PRIMARY KEY, sku TEXT NOT NULL);
	CREATE TABLE payments (order_id TEXT NOT NULL, cents INTEGER NOT NULL);
	INSERT INTO stock VALUES ('tea', 10), ('jam', 0)`

// The cards of customers who do not pay at once.
const (
	slowCard   = "slow"
	silentCard = "silent"
)

// services are the warehouse and the payment service. They know nothing of the saga.
type services struct {
	bus *bus.Bus
	// slowness is how long a slow card takes.
	slowness time.Duration
}

func (s services) handlers() handlers.Set {
	inTransaction := handlers.Transactional()
	return handlers.Set{
		handlers.Command(s.reserve, inTransaction), handlers.Command(s.release, inTransaction),
		handlers.Command(s.takePayment, inTransaction), handlers.Command(s.refund, inTransaction),
	}
}

func (s services) reserve(ctx context.Context, cmd ReserveStock) error {
	found, err := write(ctx, `UPDATE stock SET items = items - 1 WHERE sku = ? AND items > 0`, cmd.SKU)
	if err != nil {
		return err
	}
	if !found {
		return handlers.Permanent(errors.New("sold out"))
	}
	_, err = write(ctx, `INSERT INTO reservations VALUES (?, ?)`, cmd.Order, cmd.SKU)
	if err != nil {
		return err
	}
	return s.bus.Publish(ctx, StockReserved{Order: cmd.Order})
}

// release does nothing for an order whose reservation failed.
func (services) release(ctx context.Context, cmd ReleaseStock) error {
	_, err := write(ctx, `UPDATE stock SET items = items + 1 WHERE sku = (SELECT sku FROM reservations WHERE order_id = ?)`, cmd.Order)
	if err == nil {
		_, err = write(ctx, `DELETE FROM reservations WHERE order_id = ?`, cmd.Order)
	}
	return err
}

func (s services) takePayment(ctx context.Context, cmd TakePayment) error {
	var takes time.Duration
	switch cmd.Card {
	case silentCard:
		return nil
	case slowCard:
		takes = s.slowness
	}
	_, err := write(ctx, `INSERT INTO payments VALUES (?, ?)`, cmd.Order, cmd.Cents)
	if err != nil {
		return err
	}
	return s.bus.Publish(ctx, PaymentTaken{Order: cmd.Order}, bus.Delay(takes))
}

func (services) refund(ctx context.Context, cmd Refund) error {
	_, err := write(ctx, `INSERT INTO payments VALUES (?, ?)`, cmd.Order, -cmd.Cents)
	return err
}

// write reports whether the statement changed a row.
func write(ctx context.Context, statement string, args ...any) (bool, error) {
	tx, err := sqlite.Tx(ctx)
	if err != nil {
		return false, err
	}
	result, err := tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}
