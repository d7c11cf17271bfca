package gulorabbit

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/pause"
)

// publisher keeps open the connection that the relays share.
type publisher struct {
	transport  *Transport
	connection atomic.Pointer[connection]
	condition  broker.Condition

	// open ends at close, which waits for working.
	open    context.Context
	end     context.CancelFunc
	working sync.WaitGroup
}

func newPublisher(t *Transport) *publisher {
	p := &publisher{transport: t}
	p.open, p.end = context.WithCancel(context.Background())
	p.condition.Set(broker.ErrNotPrepared)
	return p
}

// ready returns the connection, or why nothing can be published.
func (p *publisher) ready() (*connection, error) {
	err := p.condition.Err()
	if err != nil {
		return nil, err
	}
	return p.connection.Load(), nil
}

func (p *publisher) fail(err error) {
	if p.condition.Set(err) && p.open.Err() == nil {
		p.transport.host.Log.Warn("nothing can be published to RabbitMQ for now", "error", err)
	}
}

func (p *publisher) connect(ctx context.Context) error {
	options := p.transport.options
	c, err := dial(ctx, options)
	if err != nil {
		p.fail(err)
		return err
	}
	for _, exchange := range options.Exchanges {
		err = c.within(ctx, func() error { return c.ensureExchange(exchange) })
		if err != nil {
			c.close()
			p.fail(err)
			return err
		}
	}
	p.connection.Store(c)
	p.condition.Set(nil)
	return nil
}

func (p *publisher) stayConnected() {
	p.working.Go(func() {
		for failures := 0; p.open.Err() == nil; {
			if c := p.connection.Load(); c != nil && !c.IsClosed() {
				p.watch(c)
				failures = 0
			}
			failures++
			if pause.For(p.open, broker.Backoff(failures)) {
				_ = p.connect(p.open) // it is in the condition
			}
		}
	})
}

// watch follows the server's alarms, until the connection or the publisher ends.
func (p *publisher) watch(c *connection) {
	alarms, closed := c.NotifyBlocked(make(chan amqp.Blocking, 16)), c.NotifyClose(make(chan *amqp.Error, 1))
	for {
		select {
		case alarm, open := <-alarms:
			if !open {
				p.fail(fmt.Errorf("the connection was lost: %w", causeOf(closed)))
				return
			}
			if alarm.Active {
				p.fail(fmt.Errorf("the server has an alarm, and takes no messages: %s", alarm.Reason))
			} else {
				p.condition.Set(nil)
			}
		case <-p.open.Done():
			return
		}
	}
}

// causeOf returns why a channel or a connection that is closed was closed.
func causeOf(closed <-chan *amqp.Error) error {
	if cause := <-closed; cause != nil {
		return cause
	}
	return amqp.ErrClosed
}

func (p *publisher) close() {
	p.end()
	p.working.Wait()
	p.condition.Set(amqp.ErrClosed)
	if c := p.connection.Load(); c != nil {
		c.close()
	}
}
