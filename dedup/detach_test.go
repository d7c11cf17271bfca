package dedup_test

import (
	"cmp"
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
)

func TestADetachedRouteOutlivesItsClientAndTheRetryFindsItsReply(t *testing.T) {
	onEachWire(t, func(t *testing.T, serve serveFunc) {
		engine, began := start(t, newSQLite(t), dedup.EngineOptions{}).Engine, make(chan struct{}, 2)
		detached, err := engine.Guard(dedup.Operation{Name: "inner"}, dedup.Idempotent(dedup.Detach()))
		require.NoError(t, err)
		// The route itself is not detached, so its context shows when the server has noticed.
		ask := serve(t, engine, dedup.Idempotent(dedup.Wait(patience)), func(server context.Context) (string, error) {
			got := call(server, detached, "k", func(ctx context.Context) ([]byte, error) {
				began <- struct{}{}
				<-server.Done()
				select {
				case <-ctx.Done():
					return nil, context.Cause(ctx)
				case <-time.After(50 * time.Millisecond):
					return []byte("first"), nil
				}
			})
			assert.NoError(t, got.err)
			return string(got.Reply), nil
		})
		ctx, hangUp := context.WithCancel(t.Context())
		abandoned := inBackground(func() string { return ask(ctx, "k") })
		receive(t, began)
		hangUp()
		assert.Equal(t, "failed", receive(t, abandoned))
		assert.Equal(t, "first", ask(t.Context(), "k"))
		assert.Empty(t, began)
	})
}

func untilCanceled(ctx context.Context) ([]byte, error) {
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(time.Hour):
		return []byte("finished"), nil
	}
}

func TestWhatStillCancelsDetachedWork(t *testing.T) {
	errShutdown := errors.New("shutting down")
	type scene struct {
		process
		cancelCaller context.CancelCauseFunc
	}
	hangUpThen := func(next func(scene)) func(scene) {
		return func(s scene) {
			s.cancelCaller(nil)
			time.Sleep(time.Second)
			next(s)
		}
	}
	for name, c := range map[string]struct {
		timeout time.Duration
		queued  bool
		happen  func(scene)
		want    error
	}{
		"not a hang-up":        {happen: hangUpThen(func(scene) {})},
		"a deadline":           {timeout: time.Minute, happen: hangUpThen(func(scene) {}), want: context.DeadlineExceeded},
		"a cause":              {happen: func(s scene) { s.cancelCaller(errShutdown) }, want: errShutdown},
		"a worker's canceling": {queued: true, happen: func(s scene) { s.cancelCaller(nil) }, want: context.Canceled},
		"a lost claim":         {happen: hangUpThen(func(s scene) { s.link.cut() }), want: dedup.ErrClaimLost},
		"a stop":               {happen: hangUpThen(func(s scene) { s.Interrupt(errShutdown) }), want: errShutdown},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := start(t, &inMemory{}, dedup.EngineOptions{})
				ctx, stop := context.WithTimeout(t.Context(), cmp.Or(c.timeout, 24*time.Hour))
				defer stop()
				ctx, cancel := context.WithCancelCause(ctx)
				time.AfterFunc(time.Second, func() { c.happen(scene{p, cancel}) })
				_, err := p.guard(t, dedup.Idempotent(dedup.Detach())).Do(ctx, dedup.Call{Key: "k", Queued: c.queued}, untilCanceled)
				require.ErrorIs(t, err, c.want)
			})
		})
	}
}

func TestDetachedWorkEndsWithTheClaimAroundIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		edge, inner := start(t, &inMemory{}, dedup.EngineOptions{}), start(t, &inMemory{}, dedup.EngineOptions{})
		ctx, hangUp := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, hangUp)
		time.AfterFunc(2*time.Second, edge.link.cut)
		call(ctx, edge.guard(t, dedup.Idempotent()), "k", func(ctx context.Context) ([]byte, error) {
			err := call(ctx, inner.guard(t, dedup.Idempotent(dedup.Detach())), "k", untilCanceled).err
			assert.ErrorIs(t, err, dedup.ErrClaimLost)
			return nil, err
		})
	})
}
