package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

func TestBothCompositionsServeOnePayment(t *testing.T) {
	url := testenv.PostgresDatabase(t)
	client := &http.Client{Transport: httpdedup.Retrier{Guarded: func(*http.Request) bool { return true }}} // which waits for the start
	for _, plain := range []bool{false, true} {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		require.NoError(t, free.Close())
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- run(ctx, url, free.Addr().String(), plain) }()

		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+free.Addr().String()+"/payments", strings.NewReader(`{"invoice":"A1","cents":500}`))
		require.NoError(t, err)
		request.Header = http.Header{"X-User": {"ann"}, "Idempotency-Key": {"k"}}
		response, err := client.Do(request)
		require.NoError(t, err)
		body, _ := io.ReadAll(response.Body)
		require.NoError(t, response.Body.Close())
		assert.JSONEq(t, `{"id":1}`, string(body))
		assert.Equal(t, plain, httpdedup.Replayed(response))
		stop()
		require.NoError(t, <-ended)
	}
}
