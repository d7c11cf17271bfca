package system

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testkafka"
	"github.com/gulobus/gulo/message"
	gulokafka "github.com/gulobus/gulo/transports/kafka"
	gulonats "github.com/gulobus/gulo/transports/nats"
)

// RabbitMQ's fixture is read by the tests of its transport, which have a node running.
func TestFormat2KafkaRecords(t *testing.T) {
	var records []struct {
		Key, Value string
		Headers    []struct{ Key, Value string }
	}
	require.NoError(t, json.Unmarshal(fixture2(t, "kafka.json"), &records))
	onFormat2(t, func(t *testing.T, s *shop) {
		brokers := testkafka.Fake(t, kfake.SeedTopics(1, "jobs")).ListenAddrs()
		producer := must(kgo.NewClient(kgo.SeedBrokers(brokers...)))(t)
		defer producer.Close()
		for _, stored := range records {
			record := &kgo.Record{Topic: "jobs", Key: []byte(stored.Key), Value: []byte(stored.Value)}
			for _, header := range stored.Headers {
				record.Headers = append(record.Headers, kgo.RecordHeader{Key: header.Key, Value: []byte(header.Value)})
			}
			require.NoError(t, producer.ProduceSync(t.Context(), record).FirstErr())
		}

		var jobs testbus.Jobs
		b := testbus.New(t, bus.Options{Store: s.store})
		b.Register(handlers.Command(jobs.Handle))
		gulokafka.New(b, gulokafka.Options{Brokers: brokers}, gulokafka.Listen("workers", "jobs", gulokafka.Trusted(), gulokafka.GroupByKey()))
		require.NoError(t, b.Start(t.Context()))
		got := jobs.Await(t, "unseen")
		assert.Equal(t, []string{"unseen"}, jobs.Names(), "the inbox has seen the first record of the group")
		assert.Len(t, got.ID, 36)
		assert.Equal(t, "2026-12-31", got.SentAt.UTC().Format(time.DateOnly))
		assert.Equal(t, message.Envelope{
			ID: got.ID, SentAt: got.SentAt, Name: "jobs.run", ContentType: "application/json", Body: []byte(`{"name":"unseen"}`),
			Key: "key é", Caller: ann, CorrelationID: "order-1", Group: "group é", Headers: map[string]string{"region": "é\n"},
			ExpiresAt: time.Date(2200, 1, 2, 3, 4, 5, 6, time.UTC),
		}, got)
	})
}

func TestFormat2BookmarkGivesAConsumerItsSubjectsBack(t *testing.T) {
	onFormat2(t, func(t *testing.T, s *shop) {
		b := testbus.New(t, bus.Options{Store: s.store})
		b.Register(handlers.Command(new(testbus.Jobs).Handle))
		transport := gulonats.New(b, gulonats.Options{URL: startNATS(t), Streams: []jetstream.StreamConfig{{Name: "JOBS", Subjects: []string{"jobs.*"}}}},
			gulonats.Listen("JOBS", "workers", gulonats.As[testbus.Job](), gulonats.Subjects("jobs.run")))
		require.NoError(t, b.Start(t.Context()))
		testbus.Ready(t, b, true)
		consumer := must(must(jetstream.New(transport.Conn()))(t).Consumer(t.Context(), "JOBS", "workers"))(t)
		assert.ElementsMatch(t, []string{"jobs.run", "jobs.new"}, consumer.CachedInfo().Config.FilterSubjects)
	})
}
