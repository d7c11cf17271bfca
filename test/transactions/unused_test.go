package transactions

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

func TestAHandlerThatNeverUsesItsTransactionIsNamedOnce(t *testing.T) {
	onEachStoreUnstarted(t, func(t *testing.T, s *shop) {
		var b *bus.Bus
		for name, test := range map[string]struct {
			handle   body
			warnings int
		}{
			"writes through its own pool": {func(ctx context.Context) error { return errorOf(s.db.ExecContext(ctx, insertOrder, "note")) }, 1},
			"takes its transaction":       {func(ctx context.Context) error { return errorOf(s.sqlTx(ctx)) }, 0},
			"only sends":                  {func(ctx context.Context) error { return b.Send(ctx, receipt{}) }, 0},
		} {
			var log testbus.Log
			handle := func(context.Context) error { return errDeclined }
			b = testbus.New(t, bus.Options{Store: s.store, Telemetry: log.Telemetry()})
			b.Register(
				handlers.Command(func(ctx context.Context, _ order) error { return handle(ctx) }, handlers.Transactional()),
				handlers.Command(func(context.Context, receipt) error { return nil }),
			)
			require.NoError(t, b.Start(t.Context()))
			require.Error(t, b.Execute(t.Context(), order{}), "a failure says nothing of the handler's habits")
			handle = test.handle
			for range 3 {
				require.NoError(t, b.Execute(t.Context(), order{}))
			}
			require.NoError(t, b.Stop(t.Context()))

			warnings := log.With("without using its transaction")
			assert.Len(t, warnings, test.warnings, name)
			for _, warning := range warnings {
				assert.Contains(t, warning, "operation=order")
			}
		}
	})
}
