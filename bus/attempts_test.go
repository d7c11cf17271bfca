package bus_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
)

var threeQuickAttempts = handlers.Retry(handlers.RetryRule{Attempts: 3, Delay: time.Millisecond})

func TestAnotherServicesRefusalToWorkNowSpendsAttempts(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var runs atomic.Int64
		downstream := map[string]error{"in flight": dedup.ErrInFlight, "store": dedup.ErrStoreUnavailable}
		b := db.instance(handlers.Command(func(_ context.Context, j job) error {
			runs.Add(1)
			return fmt.Errorf("call the partner: %w", downstream[j.Name])
		}, threeQuickAttempts))
		for name := range downstream {
			require.NoError(t, b.Send(t.Context(), job{name}))
		}
		db.awaitNo("envelopes")
		assert.EqualValues(t, 6, runs.Load())
		assert.Equal(t, 2, db.count("dead_letters WHERE attempts = 3"))
	})
}

func TestOnlyARefusalByAuthorizeIsFinalForAQueuedMessage(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var jobs journal[job]
		asked := map[string]*atomic.Int64{"database away": {}, "hangs": {}, "refused": {}}
		store := db.open()
		b := db.instanceWith(bus.Options{Store: store}, handlers.Command(jobs.handle, threeQuickAttempts, handlers.Timeout(200*time.Millisecond),
			handlers.Authorize(func(ctx context.Context, j job) error {
				first := asked[j.Name].Add(1) == 1
				switch {
				case j.Name == "refused":
					return message.Errorf(message.PermissionDenied, "not yours")
				case first && j.Name == "hangs":
					<-ctx.Done()
					return ctx.Err()
				case first:
					return errBoom
				}
				return nil
			})))
		for name := range asked {
			require.NoError(t, b.Send(t.Context(), job{name}))
		}
		db.awaitNo("envelopes")
		assert.ElementsMatch(t, []job{{"database away"}, {"hangs"}}, jobs.all())
		assert.EqualValues(t, 1, asked["refused"].Load())
		letters := deadLetters(t, store)
		require.Len(t, letters, 1)
		assert.Contains(t, letters[0].Failure.Error, "not yours")
	})
}
