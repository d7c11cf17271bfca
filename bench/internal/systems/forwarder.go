package systems

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
)

const (
	createInbox = `CREATE TABLE inbox (id uuid PRIMARY KEY, received_at timestamptz NOT NULL DEFAULT now())`
	insertInbox = `INSERT INTO inbox (id) VALUES ($1) ON CONFLICT DO NOTHING`
)

// errorsOnly spares Watermill the cost of preparing lines that nobody reads.
var errorsOnly = &watermill.StdLoggerAdapter{ErrorLogger: log.Default()}

// Forwarding is one way to set up Watermill's SQL outbox, in front of a broker and a handler with an inbox table.
type Forwarding struct {
	Batch int
	Poll  time.Duration
	// Queue is as in Watermill.
	Queue bool
	// Share is how many forwarders there are for each connection of the budget. One publishes a
	// message at a time and holds a connection meanwhile, so each gets an outbox, over which sends are spread.
	Share float64
}

// pubSub is Watermill's way to a topic on a broker, and back.
type pubSub struct {
	topic      string
	publisher  message.Publisher
	subscriber message.Subscriber
	// subscriptions is how many it takes to handle as many messages at once as there are connections.
	subscriptions int
}

func (f Forwarding) forwarders(r *rig.Round) int { return max(1, int(f.Share*float64(r.Connections))) }

func (f Forwarding) through(ctx context.Context, r *rig.Round, broker pubSub) (queue measure.Queue, err error) {
	pool, err := openPool(ctx, r, 0, createOrders, createInbox)
	if err != nil {
		return queue, err
	}
	err = consumeOnce(ctx, r, pool, broker)
	if err != nil {
		return queue, err
	}
	var (
		tables   = Watermill{Batch: f.Batch, Queue: f.Queue}
		outboxes []message.Publisher
		counts   []string
	)
	for i := range f.forwarders(r) {
		topic := fmt.Sprintf("outbox%d", i)
		outbox, err := f.openOutbox(ctx, r, sql.BeginnerFromPgx(pool), tables, topic, broker.publisher)
		if err != nil {
			return queue, err
		}
		outboxes, counts = append(outboxes, outbox), append(counts, tables.countUnsettled(topic))
	}
	send := func(ctx context.Context, text string) error {
		return outboxes[rand.IntN(len(outboxes))].Publish(broker.topic, message.NewMessageWithContext(ctx, watermill.NewUUID(), encodeEcho(text)))
	}
	return measure.Queue{Send: send, Unsettled: r.DB.Counter("SELECT " + strings.Join(counts, " + ")), Rows: orders(r)}, nil
}

func (f Forwarding) openOutbox(ctx context.Context, r *rig.Round, db sql.Beginner, tables Watermill, topic string, out message.Publisher) (message.Publisher, error) {
	schema, offsets := tables.adapters()
	publisher, err := sql.NewPublisher(db, sql.PublisherConfig{SchemaAdapter: schema}, errorsOnly)
	if err != nil {
		return nil, err
	}
	r.DeferClose(publisher.Close)
	failures := log.New(log.Writer(), "", log.LstdFlags)
	subscriber, err := sql.NewSubscriber(db, sql.SubscriberConfig{
		PollInterval: f.Poll, SchemaAdapter: schema, OffsetsAdapter: offsets, InitializeSchema: true,
	}, &watermill.StdLoggerAdapter{ErrorLogger: failures})
	if err != nil {
		return nil, err
	}
	relay, err := forwarder.NewForwarder(subscriber, out, errorsOnly, forwarder.Config{ForwarderTopic: topic})
	if err != nil {
		return nil, err
	}
	err = runRouter(ctx, r, relay, subscriber)
	r.DeferStop(func() { failures.SetOutput(io.Discard) }) // it calls the poll that closing interrupts an error
	return forwarder.NewPublisher(publisher, forwarder.PublisherConfig{ForwarderTopic: topic}), err
}

// consumeOnce inserts an order in the transaction that records its message's id, unless that is there already.
func consumeOnce(ctx context.Context, r *rig.Round, pool *pgxpool.Pool, broker pubSub) error {
	handle := func(msg *message.Message) error {
		var e echo
		err := json.Unmarshal(msg.Payload, &e)
		if err != nil {
			return err
		}
		ctx, isNew := msg.Context(), false
		err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			tag, err := tx.Exec(ctx, insertInbox, msg.UUID)
			isNew = tag.RowsAffected() == 1
			if isNew {
				_, err = tx.Exec(ctx, insertOrder, e.Text)
			}
			return err
		})
		if err == nil && isNew {
			r.Handle(e.Text) // after the commit, which nothing in the outbox would show
		}
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, errorsOnly)
	if err != nil {
		return err
	}
	for i := range broker.subscriptions {
		router.AddConsumerHandler(fmt.Sprint("orders", i), broker.topic, broker.subscriber, handle)
	}
	return runRouter(ctx, r, router, broker.subscriber)
}

// router is a message.Router, or a forwarder around one.
type router interface {
	Run(context.Context) error
	Running() chan struct{}
	Close() error
}

// runRouter returns once it has subscribed, and stops it with the round.
func runRouter(ctx context.Context, r *rig.Round, router router, subscriber message.Subscriber) error {
	ended := make(chan error, 1)
	go func() { ended <- router.Run(ctx) }()
	select {
	case err := <-ended:
		return errors.Join(errors.New("the router did not start"), err, subscriber.Close())
	case <-router.Running():
		r.DeferClose(func() error { return errors.Join(router.Close(), <-ended, subscriber.Close()) })
		return nil
	}
}
