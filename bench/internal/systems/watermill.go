package systems

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
)

// Watermill is one way to set its PostgreSQL Pub/Sub up. Zero values are its defaults.
type Watermill struct {
	Batch int
	Poll  time.Duration
	// Consumers each get a topic, over which sends are spread. On one topic they
	// would only take turns at the lock on its offset.
	Consumers int
	// Queue picks the schema that deletes acknowledged messages, over the log with offsets.
	Queue bool
}

// Open reads straight from the subscriber and sends raw bytes, which spares
// Watermill the cost of its router and of JSON.
func (s Watermill) Open(ctx context.Context, r *rig.Round) (queue measure.Queue, err error) {
	pool, err := openPool(ctx, r, 0)
	if err != nil {
		return queue, err
	}
	db, logger := sql.BeginnerFromPgx(pool), watermill.NewSlogLogger(slog.Default())
	schema, offsets := s.adapters()
	publisher, err := sql.NewPublisher(db, sql.PublisherConfig{SchemaAdapter: schema}, logger)
	if err != nil {
		return queue, err
	}
	r.DeferClose(publisher.Close)
	subscriber, err := sql.NewSubscriber(db, sql.SubscriberConfig{
		PollInterval: s.Poll, SchemaAdapter: schema, OffsetsAdapter: offsets, InitializeSchema: true,
	}, logger)
	if err != nil {
		return queue, err
	}
	var consumers sync.WaitGroup
	r.DeferStop(consumers.Wait)
	r.DeferClose(subscriber.Close)

	var topics, counts []string
	for i := range max(1, s.Consumers) {
		topic := fmt.Sprintf("echo%d", i)
		messages, err := subscriber.Subscribe(ctx, topic)
		if err != nil {
			return queue, err
		}
		consumers.Go(func() {
			for msg := range messages {
				r.Handle(string(msg.Payload))
				msg.Ack()
			}
		})
		topics, counts = append(topics, topic), append(counts, s.countUnsettled(topic))
	}

	queue.Send = func(ctx context.Context, text string) error {
		return publisher.Publish(topics[rand.IntN(len(topics))], message.NewMessageWithContext(ctx, watermill.NewUUID(), []byte(text)))
	}
	queue.Unsettled = r.DB.Counter("SELECT " + strings.Join(counts, " + "))
	return queue, nil
}

func (s Watermill) adapters() (sql.SchemaAdapter, sql.OffsetsAdapter) {
	raw := func(string) string { return "BYTEA" }
	if s.Queue {
		return sql.PostgreSQLQueueSchema{SubscribeBatchSize: s.Batch, GeneratePayloadType: raw}, sql.PostgreSQLQueueOffsetsAdapter{DeleteOnAck: true}
	}
	return sql.DefaultPostgreSQLSchema{SubscribeBatchSize: s.Batch, GeneratePayloadType: raw}, sql.DefaultPostgreSQLOffsetsAdapter{}
}

func (s Watermill) countUnsettled(topic string) string {
	if s.Queue {
		return fmt.Sprintf(`(SELECT count(*) FROM watermill_%s)`, topic)
	}
	return fmt.Sprintf(`(
		SELECT count(*) FROM watermill_%[1]s, watermill_offsets_%[1]s
		WHERE (transaction_id, "offset") > (last_processed_transaction_id, offset_acked))`, topic)
}
