package main

import (
	"context"
	"net/http"

	"go.uber.org/fx"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/message"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

func httpModule(c config) fx.Option {
	return fx.Options(
		gulohttp.Module(gulohttp.Options{Addr: c.http, Caller: httpCaller, IdempotentWindow: c.window, Title: "Orders"}),
		// snippet:start endpoints
		gulohttp.Endpoints(
			gulohttp.Post[PlaceOrder, Order]("/orders",
				gulohttp.Dedup(dedup.Idempotent()),
				gulohttp.Status(http.StatusCreated),
				gulohttp.Location(func(o Order) string { return "/orders/" + o.ID })),
			gulohttp.Post[RefundOrder, Refund]("/orders/{id}/refunds", gulohttp.Bind(toRefund), gulohttp.Status(http.StatusCreated)),
			gulohttp.Put[AddProduct, struct{}]("/products/{sku}", gulohttp.Bind(toProduct)),
			gulohttp.Get[GetOrder, Order]("/orders/{id}"),
			gulohttp.Get[ListOrders, OrderList]("/orders"),
		),
		// snippet:end
	)
}

// snippet:start bind
type refundRequest struct {
	ID   string `path:"id"`
	Body struct {
		Amount int64 `json:"amount" minimum:"1"`
	}
}

func toRefund(_ context.Context, r refundRequest) (RefundOrder, error) {
	return RefundOrder{OrderID: r.ID, Amount: r.Body.Amount}, nil
}

// snippet:end

type productRequest struct {
	SKU  string `path:"sku"`
	Body *struct{}
}

func toProduct(_ context.Context, r productRequest) (AddProduct, error) {
	return AddProduct{SKU: r.SKU}, nil
}

func httpCaller(r *http.Request) (message.Caller, error) {
	return demoCaller(r.Header.Values("Authorization"), r.Method == http.MethodGet || r.Method == http.MethodHead)
}
