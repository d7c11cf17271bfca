package main

import (
	"context"

	"go.uber.org/fx"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/message"
	ordersv1 "github.com/gulobus/gulo/samples/orders/api/orders/v1"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

func grpcModule(c config) fx.Option {
	// snippet:start module
	return fx.Options(
		gulogrpc.Module(gulogrpc.Options{Addr: c.grpc, Caller: grpcCaller}),
		gulogrpc.Services(gulogrpc.ProtoFirst(&ordersv1.OrderService_ServiceDesc,
			gulogrpc.Map(ordersv1.OrderService_CreateOrder_FullMethodName, toPlaceOrder, fromOrder),
			gulogrpc.Map(ordersv1.OrderService_GetOrder_FullMethodName, toGetOrder, fromOrder),
			gulogrpc.Map(ordersv1.OrderService_RefundOrder_FullMethodName, toRefundOrder, fromRefund),
			gulogrpc.Map(ordersv1.OrderService_ImportOrders_FullMethodName, toPlaceOrder, fromCount),
		)),
		gulogrpc.Dedup(ordersv1.OrderService_CreateOrder_FullMethodName, dedup.Deduplicated()),
		gulogrpc.Dedup(ordersv1.OrderService_ImportOrders_FullMethodName, dedup.Deduplicated()),
	)
	// snippet:end
}

func toPlaceOrder(_ context.Context, r *ordersv1.CreateOrderRequest) (PlaceOrder, error) {
	return PlaceOrder{SKU: r.GetSku(), Quantity: r.GetQuantity()}, nil
}

func toGetOrder(_ context.Context, r *ordersv1.GetOrderRequest) (GetOrder, error) {
	return GetOrder{ID: r.GetId()}, nil
}

func toRefundOrder(_ context.Context, r *ordersv1.RefundOrderRequest) (RefundOrder, error) {
	return RefundOrder{OrderID: r.GetOrderId(), Amount: r.GetAmount()}, nil
}

func fromOrder(o Order) *ordersv1.Order {
	return &ordersv1.Order{Id: o.ID, Sku: o.SKU, Quantity: o.Quantity, Refunded: o.Refunded, Receipts: o.Receipts}
}

func fromRefund(r Refund) *ordersv1.Refund { return &ordersv1.Refund{Id: r.ID, Amount: r.Amount} }

func fromCount(n int32) *ordersv1.ImportOrdersResponse {
	return &ordersv1.ImportOrdersResponse{Count: n}
}

func grpcCaller(ctx context.Context) (message.Caller, error) {
	method, _ := grpc.Method(ctx)
	return demoCaller(metadata.ValueFromIncomingContext(ctx, "authorization"), method == ordersv1.OrderService_GetOrder_FullMethodName)
}
