package main

// Events say what has happened to an order.
type (
	// OrderPlaced starts a checkout.
	OrderPlaced struct {
		Order, SKU, Card string
		Cents            int
	}
	// StockReserved follows a ReserveStock.
	StockReserved struct{ Order string }
	// PaymentTaken follows a TakePayment, once the customer has paid.
	PaymentTaken struct{ Order string }
	// PaymentOverdue is the deadline's timer.
	PaymentOverdue struct{}
)

// Commands ask for work.
type (
	// ReserveStock sets an item aside, or fails for good if there is none.
	ReserveStock struct{ Order, SKU string }
	// ReleaseStock undoes a ReserveStock.
	ReleaseStock struct{ Order string }
	// TakePayment travels over NATS.
	TakePayment struct {
		Order, Card string
		Cents       int
	}
	// Refund gives a payment back.
	Refund struct {
		Order string
		Cents int
	}
)

func (OrderPlaced) MessageName() string    { return "orders.placed" }
func (StockReserved) MessageName() string  { return "stock.reserved" }
func (PaymentTaken) MessageName() string   { return "payments.taken" }
func (PaymentOverdue) MessageName() string { return "payments.overdue" }
func (ReserveStock) MessageName() string   { return "stock.reserve" }
func (ReleaseStock) MessageName() string   { return "stock.release" }
func (TakePayment) MessageName() string    { return "payments.take" }
func (Refund) MessageName() string         { return "payments.refund" }
