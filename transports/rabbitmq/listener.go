package gulorabbit

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/gulobus/gulo/internal/broker"
)

const (
	// defaultPrefetch lets one batch arrive while another is stored.
	defaultPrefetch = 2 * broker.MaxBatchMessages
	// bindInterval is how often a listener puts back its bindings, which go silently with a deleted exchange.
	bindInterval = 5 * time.Second
)

var errCanceled = errors.New("the server canceled the consumer, as it does when the queue is deleted")

// listener is the [broker.Source] of one queue, which is its Endpoint.
type listener struct {
	broker.Listener
	transport         *Transport
	messageType       reflect.Type
	expected          broker.Expectation
	bindings          []address
	prefetch          int
	inOrder, existing bool

	warnOfDifference sync.Once
	// consumer is nil while the listener has no connection.
	consumer *consumer
	boundAt  time.Time
}

// consumer is a connection on which the server delivers.
type consumer struct {
	*connection
	channel *amqp.Channel
	closed  chan *amqp.Error
	// deliveries has room for all that the server may send ahead, so a batch can be taken without waiting.
	deliveries chan amqp.Delivery
}

func (l *listener) listen() {
	l.Run(l)
	l.disconnect()
}

func (l *listener) Fetch(ctx context.Context) (broker.Batch, error) {
	if l.consumer == nil {
		err := l.connect(ctx)
		if err != nil {
			return nil, err
		}
	}
	c := l.consumer
	if time.Since(l.boundAt) >= bindInterval {
		err := c.within(l.Host.Finishing, func() error { return l.bind(c.connection) })
		l.boundAt = time.Now() // after a failure too, so that what the queue holds is still read
		if err != nil {
			return nil, err
		}
		l.Condition.Set(nil)
	}

	select {
	case first, open := <-c.deliveries:
		if c.channel.IsClosed() { // what is left cannot be acknowledged, and comes again
			defer l.disconnect()
			return nil, explainFrame(causeOf(c.closed))
		}
		if !open {
			l.disconnect()
			return nil, errCanceled
		}
		return l.batchFrom(first), nil
	case <-time.After(bindInterval - time.Since(l.boundAt)):
	case <-ctx.Done():
	}
	return nil, nil
}

func explainFrame(err error) error {
	if strings.Contains(err.Error(), "frame_max") {
		return fmt.Errorf("a message's headers do not fit in a frame: remove it from the queue, or raise the server's frame_max: %w", err)
	}
	return err
}

func (l *listener) connect(ctx context.Context) error {
	options := l.transport.options
	options.Config.FrameSize = amqp.FrameSizeUnlimited // the server sends a message's headers in one frame, whatever was agreed
	connection, err := dial(ctx, options)
	if err != nil {
		return err
	}
	c := &consumer{connection: connection, deliveries: make(chan amqp.Delivery, l.prefetch)}
	err = c.within(ctx, func() error { return l.consume(c) })
	if err != nil {
		c.close()
		return err
	}
	l.consumer, l.boundAt = c, time.Now()
	l.Condition.Set(nil)
	return nil
}

func (l *listener) consume(c *consumer) error {
	err := l.declare(c.connection)
	if err != nil {
		return err
	}
	c.channel, err = c.Channel()
	if err != nil {
		return err
	}
	c.closed = c.channel.NotifyClose(make(chan *amqp.Error, 1))
	err = c.channel.Qos(l.prefetch, 0, false)
	if err != nil {
		return err
	}
	deliveries, err := c.channel.Consume(l.Endpoint, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	go func() {
		defer close(c.deliveries)
		for delivery := range deliveries {
			c.deliveries <- delivery
		}
	}()
	return nil
}

// disconnect gives back to the queue whatever has not been acknowledged.
func (l *listener) disconnect() {
	if l.consumer != nil {
		l.consumer.close(l.consumer.channel)
		l.consumer = nil
	}
}
