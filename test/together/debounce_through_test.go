package together

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
)

func TestADebouncedSendThatIsRolledBackReplacesNothingInABatch(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		batch := handlers.Batch(s.writeJobs, 10, 10*time.Millisecond)
		sender := s.start(s.instance(sendOnly("")), batch)
		send := func(title string, commit bool) {
			tx, err := s.db.BeginTx(t.Context(), nil)
			require.NoError(t, err)
			defer tx.Rollback()
			for _, product := range []string{"1", "2"} {
				require.NoError(t, sender.Send(t.Context(), job{Name: product + title}, bus.Debounce(product, time.Millisecond), bus.Through(outboxOf(s.store, tx))))
			}
			if commit {
				require.NoError(t, tx.Commit())
			}
		}
		send(" first", true)
		send(" last", true)
		send(" rolled back", false)

		s.start(s.instance(bus.Options{}), batch)
		s.settlesOn("1 last", "2 last")
	})
}
