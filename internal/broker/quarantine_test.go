package broker

import (
	"bytes"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/telemetry"
)

func TestASilentDestinationHoldsOneWorkerUntilItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		host := NewHost("test", observe.New(telemetry.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}))
		wave := func(destination string, takes time.Duration, result error) (published, putBack int32) {
			var workers sync.WaitGroup
			var calls, failures atomic.Int32
			for range 100 {
				workers.Go(func() {
					err := host.Publish(t.Context(), destination, func() error {
						calls.Add(1)
						time.Sleep(takes)
						return result
					})
					if err != nil {
						assert.ErrorAs(t, err, new(*retry.LaterError))
						failures.Add(1)
					}
				})
			}
			workers.Wait()
			return calls.Load(), failures.Load()
		}
		expect := func(published, putBack int32) func(int32, int32) {
			return func(gotPublished, gotPutBack int32) {
				t.Helper()
				require.Equal(t, []int32{published, putBack}, []int32{gotPublished, gotPutBack})
			}
		}
		silent := Outage(Unavailable("silent", nil))

		expect(100, 100)(wave("sick", time.Millisecond, silent))
		expect(100, 100)(wave("sick", 5*time.Second, silent))
		expect(1, 100)(wave("sick", 5*time.Second, silent))
		expect(100, 100)(wave("sick", time.Millisecond, silent))
		expect(1, 100)(wave("sick", 5*time.Second, silent))
		expect(100, 0)(wave("well", 2*time.Second, nil))
		expect(100, 0)(wave("sick", 100*time.Millisecond, nil))
		assert.Equal(t, 1, strings.Count(log.String(), "destination=sick"))
	})
}
