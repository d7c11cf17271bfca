package main

import (
	"context"
	"iter"
	"math"
	"time"

	"github.com/google/uuid"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
)

const maxImport = 100_000

// service has the handlers. None of them knows which transport called it, or that calls can repeat.
type service struct {
	bus    *bus.Bus
	db     *database
	config config
}

func newService(b *bus.Bus, db *database, c config) *service {
	return &service{bus: b, db: db, config: c}
}

func (s *service) handlers() handlers.Set {
	// snippet:start handlers
	return handlers.Set{
		handlers.Command(s.addProduct, handlers.Transactional()),
		handlers.Request(s.place, handlers.Transactional()),
		handlers.Request(s.refund, handlers.Transactional(),
			handlers.Dedup(dedup.Idempotent(dedup.RejectChangedPayload(), dedup.Window(s.config.window)))),
		handlers.Command(s.importOne, handlers.Transactional(), handlers.Dedup(dedup.Deduplicated())),
		handlers.ClientStream(s.importAll, handlers.Transactional()),
		handlers.Event("receipt", s.sendReceipt, handlers.Transactional()),
		handlers.Request(s.get),
		handlers.Request(s.list),
	}
	// snippet:end
}

func (s *service) addProduct(ctx context.Context, cmd AddProduct) error {
	return s.db.write(ctx, `INSERT INTO products (sku) VALUES ($1) ON CONFLICT DO NOTHING`, cmd.SKU)
}

func (s *service) place(ctx context.Context, cmd PlaceOrder) (Order, error) {
	if err := s.charge(ctx, cmd); err != nil {
		return Order{}, err
	}
	return s.store(ctx, cmd)
}

func (s *service) importOne(ctx context.Context, cmd ImportOrder) error {
	_, err := s.place(ctx, PlaceOrder(cmd))
	if err != nil && message.Public(err).Code == message.NotFound {
		return handlers.Permanent(err) // an operator can replay it once the product exists
	}
	return err
}

// importAll writes only once the stream has ended, so that a slow sender never holds SQLite's one write lock.
func (s *service) importAll(ctx context.Context, stream iter.Seq2[PlaceOrder, error]) (int32, error) {
	var paid []PlaceOrder
	for cmd, err := range stream {
		if err != nil {
			return 0, err
		}
		if len(paid) == maxImport {
			return 0, message.Errorf(message.ResourceExhausted, "an import takes at most %d orders", maxImport)
		}
		if err := s.charge(ctx, cmd); err != nil {
			return 0, err
		}
		paid = append(paid, cmd)
	}
	for _, cmd := range paid {
		if _, err := s.store(ctx, cmd); err != nil {
			return 0, err
		}
	}
	return int32(len(paid)), nil
}

func (s *service) charge(ctx context.Context, cmd PlaceOrder) error {
	found, err := s.db.exists(ctx, `SELECT 1 FROM products WHERE sku = $1`, cmd.SKU)
	if err != nil {
		return err
	}
	if !found {
		return message.Errorf(message.NotFound, "there is no product %q", cmd.SKU)
	}
	return s.pay(ctx)
}

func (s *service) store(ctx context.Context, cmd PlaceOrder) (Order, error) {
	order := Order{ID: newID(), SKU: cmd.SKU, Quantity: cmd.Quantity}
	if err := s.db.write(ctx, `INSERT INTO orders (id, sku, quantity) VALUES ($1, $2, $3)`, order.ID, order.SKU, order.Quantity); err != nil {
		return Order{}, err
	}
	return order, s.bus.Publish(ctx, OrderPlaced{ID: order.ID}) // leaves only if the transaction commits
}

func (s *service) refund(ctx context.Context, cmd RefundOrder) (Refund, error) {
	found, err := s.db.exists(ctx, `SELECT 1 FROM orders WHERE id = $1 AND refunded <= $2`, cmd.OrderID, math.MaxInt64-cmd.Amount)
	if err != nil {
		return Refund{}, err
	}
	if !found {
		return Refund{}, message.Errorf(message.NotFound, "there is no order %q to refund that amount on", cmd.OrderID)
	}
	if err := s.pay(ctx); err != nil {
		return Refund{}, err
	}
	err = s.db.write(ctx, `UPDATE orders SET refunded = refunded + $1 WHERE id = $2`, cmd.Amount, cmd.OrderID)
	return Refund{ID: newID(), Amount: cmd.Amount}, err
}

func (s *service) sendReceipt(ctx context.Context, event OrderPlaced) error {
	return s.db.write(ctx, `UPDATE orders SET receipts = receipts + 1 WHERE id = $1`, event.ID)
}

func (s *service) get(ctx context.Context, query GetOrder) (Order, error) {
	orders, err := s.db.orders(ctx, `id = $1`, query.ID)
	if err != nil {
		return Order{}, err
	}
	if len(orders) == 0 {
		return Order{}, message.Errorf(message.NotFound, "there is no order %q", query.ID)
	}
	return orders[0], nil
}

func (s *service) list(ctx context.Context, query ListOrders) (OrderList, error) {
	orders, err := s.db.orders(ctx, `sku = $1`, query.SKU)
	return OrderList{Orders: orders}, err
}

// pay stands for a payment provider. Give a real one dedup.DownstreamKey(ctx, "charge").
func (s *service) pay(ctx context.Context) error {
	select {
	case <-time.After(s.config.paymentDelay):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func newID() string { return uuid.Must(uuid.NewV7()).String() }
