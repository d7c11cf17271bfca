package together

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testkafka"
	"github.com/gulobus/gulo/saga"
	gulokafka "github.com/gulobus/gulo/transports/kafka"
)

// Parking must neither spend an AtMostOnce key nor make the inbox take the release for a copy.
func TestRecordsThatComeBeforeTheirSagasStartRunOnceAndInOrder(t *testing.T) {
	t.Parallel()
	s := postgresSite(t)
	topic, names := testkafka.New(t, 1), testbus.Numbered("entry", 8)
	produce := func(names []string) {
		for _, name := range names {
			for _, r := range []*kgo.Record{record(0, name, name), record(0, name, name), record(0, "again "+name, name)} {
				r.Key = []byte("ledger")
				topic.Produce(r)
			}
		}
		testbus.Eventually(t, "every record is stored", func() bool { return topic.Lag() == 0 })
	}
	books := saga.New[ledger]("ledger",
		saga.Start(func(o opened) string { return o.Ledger }, func(context.Context, *saga.Instance[ledger], opened) error { return nil }),
		saga.On(func(job) string { return "a" }, func(ctx context.Context, l *saga.Instance[ledger], j job) error {
			l.State.Names = append(l.State.Names, j.Name)
			return s.writeJob(ctx, j)
		}, handlers.Dedup(dedup.Deduplicated(dedup.AtMostOnce()))),
	)
	b := s.instance(bus.Options{})
	gulokafka.New(b, gulokafka.Options{Brokers: topic.Brokers}, gulokafka.Listen(topic.Name, topic.Name, gulokafka.As[job](), gulokafka.GroupByKey()))
	s.start(b, books.Handlers()...)

	produce(names[:4])
	require.NoError(t, b.Publish(t.Context(), opened{"a"}, bus.Group("ledger"))) // so it runs once they are parked
	produce(names[4:])

	testbus.Eventually(t, "every step has run", func() bool { return len(s.effects()) >= len(names) })
	s.settlesOn(names...)
	found, err := books.Load(t.Context(), b, "a")
	require.NoError(t, err)
	assert.Equal(t, names, found.State.Names)
	testbus.DeadLetters(t, s.store, 0)
}
