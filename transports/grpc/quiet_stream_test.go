package gulogrpc_test

import (
	"context"
	"iter"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

func holdTransaction(ctx context.Context) error {
	tx, err := postgres.Tx(ctx)
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `SELECT 1`)
	return err
}

func TestAHundredQuietStreamsEndAtTheirTimeoutAndStarveNobody(t *testing.T) {
	t.Parallel()
	store := testbus.SharedPostgres(t, 1)[0]
	b := testbus.New(t, bus.Options{Store: store})
	holding := make(chan struct{}, 100)
	b.Register(
		handlers.ClientStream(func(ctx context.Context, messages iter.Seq2[note, error]) (note, error) {
			err := holdTransaction(ctx)
			if err != nil {
				return note{}, err
			}
			holding <- struct{}{}
			for range messages { //nolint:errcheck // ignoring the error must not make the call a success
			}
			return note{}, nil
		}, handlers.Transactional(), handlers.Timeout(2*time.Second)),
		handlers.Request(func(ctx context.Context, n note) (note, error) { return n, holdTransaction(ctx) }, handlers.Transactional()),
	)
	addr, err := serve(t, b, gulogrpc.Options{}, policies{string(clientStream): dedup.Deduplicated()}, gulogrpc.CodeFirst(unary, clientStream))
	require.NoError(t, err)
	conn := dial(t, addr, gulogrpc.Retrier{})

	// Without a deadline, so that only the server can end a stream with DeadlineExceeded.
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	defer time.AfterFunc(testbus.Patience, hangUp).Stop()
	var streams sync.WaitGroup
	for i := range cap(holding) {
		streams.Go(func() {
			stream, err := clientStream.Call(ctx, conn, gulogrpc.Key(strconv.Itoa(i)))
			if err == nil {
				err = stream.RecvMsg(&note{})
			}
			assert.Equal(t, codes.DeadlineExceeded, status.Code(err), err)
		})
	}
	for range min(cap(holding), int(store.Pool().Config().MaxConns)) {
		testbus.Receive(t, holding)
	}
	_, err = unary.Call(ctx, conn, note{})
	assert.NoError(t, err)
	streams.Wait()
	testbus.Eventually(t, "every connection is free", func() bool { return store.Pool().Stat().AcquiredConns() == 0 })
}

func TestAStreamWhoseClientStopsReadingEndsAtItsTimeout(t *testing.T) {
	t.Parallel()
	b, ended := testbus.New(t, bus.Options{}), make(chan error, 1)
	b.Register(handlers.ServerStream(func(_ context.Context, _ note, send func(note) error) (err error) {
		for large := (note{strings.Repeat("x", 1<<16)}); err == nil; {
			err = send(large)
		}
		ended <- err
		return err
	}, handlers.Timeout(500*time.Millisecond)))
	addr, err := serve(t, b, gulogrpc.Options{}, nil, gulogrpc.CodeFirst(serverStream))
	require.NoError(t, err)

	_, err = serverStream.Call(t.Context(), dial(t, addr, gulogrpc.Retrier{}), note{})
	require.NoError(t, err)
	assert.ErrorIs(t, testbus.Receive(t, ended), context.DeadlineExceeded)
}
