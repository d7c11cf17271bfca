package together

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

// debounced is due in a moment. Tests keep its queue unworked until every send is stored, so that no timing matters.
var debounced = bus.Debounce("product", 20*time.Millisecond)

func sendOnly(build string) bus.Options {
	return bus.Options{Build: build, Queues: map[string]bus.QueueOptions{"default": {SendOnly: true}}}
}

// indexer is a subscriber whose effects carry a label.
func (s *site) indexer(name, label string, options ...handlers.Option) handlers.Handler {
	return handlers.Event(name, func(ctx context.Context, j job) error { return s.write(ctx, label+" "+j.Name) }, append(options, handlers.Transactional())...)
}

func publishDebounced(t *testing.T, b *bus.Bus, names ...string) {
	for _, name := range names {
		require.NoError(t, b.Publish(t.Context(), job{Name: name}, debounced))
	}
}

func TestDebouncedSendsOfABuildThatStoppedMergeWithThoseOfTheNext(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		old := s.start(s.instance(sendOnly("old")), s.indexer("index", "old"))
		publishDebounced(t, old, "T", "Te")
		renamed := s.indexer("search", "new", handlers.StoredAs("index"))
		next := s.start(s.instance(sendOnly("new")), renamed)
		publishDebounced(t, next, "Tea")
		publishDebounced(t, old, "Teap")
		require.NoError(t, patiently(old.Stop))
		publishDebounced(t, next, "Teapot")

		s.start(s.instance(bus.Options{Build: "new"}), renamed)
		s.settlesOn("new Teapot")
		testbus.DeadLetters(t, s.store, 0)
	})
}

func TestADebouncedEventWaitsForTheOnlyBuildThatKnowsIt(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		next := s.start(s.instance(sendOnly("new")), s.indexer("index", "new"))
		old := s.start(s.instance(bus.Options{Build: "old"}),
			handlers.Command(func(ctx context.Context, o opened) error { return s.write(ctx, o.Ledger) }, handlers.Transactional()))
		publishDebounced(t, next, "T", "Te")
		require.NoError(t, patiently(next.Stop))
		publishDebounced(t, old, "Tea", "Teapot")

		// The old build works the same queue, and passes them while they are due.
		require.NoError(t, old.Send(t.Context(), opened{"behind them"}, bus.Delay(40*time.Millisecond)))
		testbus.Eventually(t, "the old build has gone past", func() bool { return len(s.effects()) > 0 })

		s.start(s.instance(bus.Options{Build: "new"}), s.indexer("index", "new"))
		s.settlesOn("behind them", "new Teapot")
		testbus.DeadLetters(t, s.store, 0)
	})
}

// What stays on the old queue is taken only after the grace, so there a stale payload would run last.
func TestADebouncedSendReplacesOneOnTheQueueThatItsHandlerHasLeft(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		old := s.start(s.instance(sendOnly("old")), s.indexer("index", "old"))
		publishDebounced(t, old, "stale")
		require.NoError(t, patiently(old.Stop))

		next := s.start(s.instance(bus.Options{Build: "new"}), s.indexer("index", "new", handlers.Queue("search")))
		publishDebounced(t, next, "fresh")
		testbus.Eventually(t, "the last payload has run", func() bool { return len(s.effects()) > 0 })
		stats, err := s.store.QueueStats(t.Context())
		require.NoError(t, err)
		for _, queue := range stats {
			require.Zero(t, queue.Ready+queue.Scheduled, "the stale payload still waits on %s", queue.Queue)
		}
		s.settlesOn("new fresh")
	})
}
