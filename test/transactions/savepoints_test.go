package transactions

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

func TestANestedHandlersKeyDoesNotOutliveWritesThatItsCallersSavepointUndid(t *testing.T) {
	onEachStoreUnstarted(t, func(t *testing.T, s *shop) {
		b := testbus.New(t, bus.Options{Store: s.store})
		var ending string
		next := 0
		invoke := func(ctx context.Context) error {
			next++
			return b.Execute(ctx, numbered{next}, bus.Key(noteOf(next)))
		}
		b.Register(
			handlers.Command(func(ctx context.Context, _ numbered) error {
				return s.afterSQLInsert(func(context.Context, *sql.Tx) error { return nil })(ctx)
			}, handlers.Transactional(), handlers.Dedup(dedup.Deduplicated())),
			handlers.Command(func(ctx context.Context, _ order) error {
				tx, err := s.sqlTx(ctx)
				if err != nil {
					return err
				}
				return errors.Join(invoke(ctx), errorOf(tx.ExecContext(ctx, `SAVEPOINT mine`)), invoke(ctx), errorOf(tx.ExecContext(ctx, ending)), invoke(ctx))
			}, handlers.Transactional()),
		)
		require.NoError(t, b.Start(t.Context()))

		for round := range 2 { // the second meets whatever the first has left on the connection
			ending = `ROLLBACK TO mine`
			require.ErrorContains(t, b.Execute(t.Context(), order{}), "invoke it outside the savepoint")
			assert.Len(t, s.orders(), 3*round)

			ending, next = `RELEASE mine`, next-3
			require.NoError(t, b.Execute(t.Context(), order{}), "the keys are free")
			assert.Len(t, s.orders(), 3*round+3)
		}
	})
}
