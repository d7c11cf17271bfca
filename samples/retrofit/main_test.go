package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gulobus/gulo/dedup"
	ordersv1 "github.com/gulobus/gulo/samples/orders/api/orders/v1"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

func TestBothExistingServersAreGuarded(t *testing.T) {
	web, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	rpc, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	path, served := filepath.Join(t.TempDir(), "claims.db"), make(chan error, 1)
	go func() { served <- serve(ctx, path, web, rpc) }()

	for range 2 {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+web.Addr().String()+"/orders", nil)
		require.NoError(t, err)
		request.Header.Set("Idempotency-Key", "k")
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		body, _ := io.ReadAll(response.Body)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, "order 1\n", string(body))
	}

	conn, err := grpc.NewClient(rpc.Addr().String(), gulogrpc.Retrier{}.DialOptions(grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	defer conn.Close()
	client := ordersv1.NewOrderServiceClient(conn)
	order, err := client.CreateOrder(ctx, &ordersv1.CreateOrderRequest{}, gulogrpc.Key("k"))
	require.NoError(t, err)
	assert.Equal(t, "2", order.GetId())
	_, err = client.CreateOrder(ctx, &ordersv1.CreateOrderRequest{}, gulogrpc.Key("k"))
	require.ErrorIs(t, err, dedup.ErrDuplicate)

	stop()
	assert.NoError(t, <-served)
}
