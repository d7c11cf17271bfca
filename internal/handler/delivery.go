package handler

import "context"

// Delivery is what a handler may ask about the queued message that led to it.
type Delivery struct {
	// Attempt is 1 on the first run.
	Attempt int
	// Failure is set for an OnDead hook, to the error that ended its message.
	Failure error
}

type deliveryKey struct{}

// WithDelivery returns a context in which [DeliveryFrom] finds delivery.
func WithDelivery(ctx context.Context, delivery *Delivery) context.Context {
	return context.WithValue(ctx, deliveryKey{}, delivery)
}

// DeliveryFrom returns nil if no queued message led to ctx.
func DeliveryFrom(ctx context.Context) *Delivery {
	delivery, _ := ctx.Value(deliveryKey{}).(*Delivery)
	return delivery
}

// BatchKey finds a func(i int) context.Context, which returns the context of a batch's message.
type BatchKey struct{}
