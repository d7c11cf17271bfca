package systems

import (
	"context"
	"errors"
	"sync"

	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/testkit/servers"
	gulorabbit "github.com/gulobus/gulo/transports/rabbitmq"
)

// prefetch is how many unacknowledged messages a peer holds in all. It is Gulo's default.
const prefetch = 512

var quorum = amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}

// RabbitMQ is a node that all of a cell's rounds share, since it is slow to start. The first of them starts it.
type RabbitMQ struct{ url string }

// newQueue declares a quorum queue that lasts as long as the round.
func (m *RabbitMQ) newQueue(ctx context.Context, r *rig.Round) (name string, err error) {
	if m.url == "" {
		server, err := servers.StartRabbitMQ(ctx)
		if err != nil {
			return "", err
		}
		m.url = server.URL()
		r.Cell.DeferClose(func() error { m.url = ""; return server.Close() })
	}
	channel, err := m.openChannel(r)
	if err != nil {
		return "", err
	}
	name = "echo-" + uuid.NewString()
	_, err = channel.QueueDeclare(name, true, false, false, false, quorum)
	if err != nil {
		return "", err
	}
	r.DeferClose(func() error {
		_, err := channel.QueueDelete(name, false, false, false)
		return err
	})
	return name, nil
}

// openChannel gives it a connection of its own.
func (m *RabbitMQ) openChannel(r *rig.Round) (*amqp.Channel, error) {
	conn, err := amqp.Dial(m.url)
	if err != nil {
		return nil, err
	}
	r.DeferClose(conn.Close)
	return conn.Channel()
}

// Gulo sends through the outbox to a queue, and listens to it through the inbox.
func (m *RabbitMQ) Gulo(ctx context.Context, r *rig.Round) (measure.Queue, error) {
	queue, err := m.newQueue(ctx, r)
	if err != nil {
		return measure.Queue{}, err
	}
	return guloThrough(ctx, r, func(b *bus.Bus) {
		gulorabbit.New(b, gulorabbit.Options{URL: m.url}, gulorabbit.Route[echo]("", queue), gulorabbit.Listen(queue))
	})
}

// Bare waits for each persistent message's confirmation, and acknowledges
// each after handling it. It has no inbox, so a redelivery runs again.
func (m *RabbitMQ) Bare(ctx context.Context, r *rig.Round) (measure.Queue, error) {
	queue, err := m.newQueue(ctx, r)
	if err != nil {
		return measure.Queue{}, err
	}
	err = m.consume(r, queue)
	if err != nil {
		return measure.Queue{}, err
	}
	channel, err := m.openChannel(r)
	if err != nil {
		return measure.Queue{}, err
	}
	return bare(func(ctx context.Context, body []byte) error {
		confirmation, err := channel.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body})
		if err != nil {
			return err
		}
		confirmed, err := confirmation.WaitContext(ctx)
		if err == nil && !confirmed {
			return errors.New("RabbitMQ rejected a message")
		}
		return err
	}), channel.Confirm(false)
}

func (m *RabbitMQ) consume(r *rig.Round, queue string) error {
	var consuming sync.WaitGroup
	r.DeferStop(consuming.Wait)
	channel, err := m.openChannel(r)
	if err != nil {
		return err
	}
	err = channel.Qos(prefetch, 0, false)
	if err != nil {
		return err
	}
	deliveries, err := channel.Consume(queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	consuming.Go(func() {
		for delivery := range deliveries {
			handleBody(r, delivery.Body)
			_ = delivery.Ack(false) // a failure stops the deliveries, which fails the round
		}
	})
	return nil
}

// Watermill forwards with watermill-amqp, where a subscription handles one message at a time.
func (m *RabbitMQ) Watermill(f Forwarding) measure.OpenQueue {
	return func(ctx context.Context, r *rig.Round) (measure.Queue, error) {
		queue, err := m.newQueue(ctx, r)
		if err != nil {
			return measure.Queue{}, err
		}
		config := wamqp.NewDurableQueueConfig(m.url)
		config.Queue.Arguments = quorum
		config.Publish.ConfirmDelivery, config.Publish.ChannelPoolSize = true, f.forwarders(r)
		config.Consume.Qos.PrefetchCount = max(1, prefetch/r.Connections)
		publisher, err := wamqp.NewPublisher(config, errorsOnly)
		if err != nil {
			return measure.Queue{}, err
		}
		r.DeferClose(publisher.Close)
		subscriber, err := wamqp.NewSubscriber(config, errorsOnly)
		if err != nil {
			return measure.Queue{}, err
		}
		return f.through(ctx, r, pubSub{topic: queue, publisher: publisher, subscriber: subscriber, subscriptions: r.Connections})
	}
}
