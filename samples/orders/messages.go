package main

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Order is what a customer bought.
type Order struct {
	ID       string `json:"id"`
	SKU      string `json:"sku"`
	Quantity int64  `json:"quantity"`
	Refunded int64  `json:"refunded"`
	Receipts int32  `json:"receipts"`
}

// OrderList is the answer to [ListOrders].
type OrderList struct {
	Orders []Order `json:"orders"`
}

// Refund is money that went back.
type Refund struct {
	ID     string `json:"id"`
	Amount int64  `json:"amount"`
}

// The messages. Their names are stored, and so never change.
type (
	// AddProduct makes a product exist.
	AddProduct struct {
		SKU string `json:"sku"`
	}
	// PlaceOrder pays for an order and stores it.
	PlaceOrder struct {
		SKU      string `json:"sku"`
		Quantity int64  `json:"quantity"`
	}
	// ImportOrder is a PlaceOrder from NATS, whose handler has a policy of its own.
	ImportOrder PlaceOrder
	// RefundOrder pays back part of an order.
	RefundOrder struct {
		OrderID string `json:"order_id"`
		Amount  int64  `json:"amount"`
	}
	// GetOrder reads one order.
	GetOrder struct {
		ID string `json:"id" path:"id"`
	}
	// ListOrders reads a product's orders.
	ListOrders struct {
		SKU string `json:"sku" query:"sku" required:"true"`
	}
	// OrderPlaced is published for every order.
	OrderPlaced struct {
		ID string `json:"id"`
	}
)

func (AddProduct) MessageName() string  { return "products.add" }
func (PlaceOrder) MessageName() string  { return "orders.place" }
func (ImportOrder) MessageName() string { return "orders.import" }
func (RefundOrder) MessageName() string { return "orders.refund" }
func (GetOrder) MessageName() string    { return "orders.get" }
func (ListOrders) MessageName() string  { return "orders.list" }
func (OrderPlaced) MessageName() string { return "orders.placed" }

func (m AddProduct) Validate() error  { return checkName("sku", m.SKU) }
func (m GetOrder) Validate() error    { return checkName("id", m.ID) }
func (m ListOrders) Validate() error  { return checkName("sku", m.SKU) }
func (m ImportOrder) Validate() error { return PlaceOrder(m).Validate() }

func (m PlaceOrder) Validate() error {
	return cmp.Or(checkName("sku", m.SKU), checkPositive("quantity", m.Quantity))
}

func (m RefundOrder) Validate() error {
	return cmp.Or(checkName("order's id", m.OrderID), checkPositive("amount", m.Amount))
}

func checkName(field, value string) error {
	if value == "" || len(value) > 1000 || !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) {
		return fmt.Errorf("the %s must be 1 to 1,000 bytes of text without control characters", field)
	}
	return nil
}

func checkPositive(field string, value int64) error {
	if value <= 0 {
		return fmt.Errorf("the %s must be positive", field)
	}
	return nil
}
