package gulorabbit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

const deliveryLimit = "x-delivery-limit"

// address is an exchange and a routing key.
type address struct{ exchange, key string }

func (a address) String() string { return cmp.Or(a.exchange, "amq.default") + ":" + a.key }

// listed finds an exchange among those that the transport declares.
func (o Options) listed(name string) (Exchange, bool) {
	i := slices.IndexFunc(o.Exchanges, func(e Exchange) bool { return e.Name == name })
	if i < 0 {
		return Exchange{}, false
	}
	return o.Exchanges[i], true
}

func (c *connection) ensureExchange(e Exchange) error {
	kind := cmp.Or(e.Kind, amqp.ExchangeTopic)
	err := c.try(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(e.Name, kind, true, false, false, false, nil)
	})
	if hasCode(err, amqp.NotFound) {
		err = c.try(func(ch *amqp.Channel) error { return ch.ExchangeDeclare(e.Name, kind, true, false, false, false, nil) })
	}
	if err != nil {
		return fmt.Errorf("exchange %s: %w", e.Name, err)
	}
	return nil
}

// declare makes sure that the listener's queue and its bindings are there.
func (l *listener) declare(c *connection) error {
	if l.existing {
		return c.try(func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclarePassive(l.Endpoint, true, false, false, false, nil)
			if isDenial(err) { // some versions ask for more than reading needs, and consuming will tell
				return nil
			}
			return err
		})
	}
	err := l.ensureQueue(c)
	if err != nil {
		return err
	}
	return l.bind(c)
}

func (l *listener) ensureQueue(c *connection) error {
	arguments := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}
	if l.inOrder {
		arguments[amqp.SingleActiveConsumerArg] = true
	}
	// From 4.0 a quorum queue drops a message after 20 deliveries, and each lost connection
	// counts. Earlier servers have no such limit, and would take -1 for one.
	version, _ := c.Properties["version"].(string)
	limits := !strings.HasPrefix(version, "3.")
	if limits {
		arguments[deliveryLimit] = int32(-1)
	}
	declare := func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(l.Endpoint, true, false, false, false, arguments)
		return err
	}

	difference := c.try(declare)
	if !hasCode(difference, amqp.PreconditionFailed) {
		return difference
	}
	if l.inOrder {
		delete(arguments, deliveryLimit) // as it was declared before the server was upgraded
		err := c.try(declare)
		if err != nil {
			return fmt.Errorf("InOrder needs a queue that was declared with it: name a new queue, or use Existing() if this one has a single active consumer: %w", err)
		}
	}
	l.warnOfDifference.Do(func() {
		l.Host.Log.Warn("a queue exists with other arguments, and is used as it is: see that it is durable and has no delivery limit",
			"listener", l.Name(), "difference", difference)
	})
	return nil
}

func (l *listener) bind(c *connection) error {
	for _, binding := range l.bindings {
		bind := func(ch *amqp.Channel) error {
			return ch.QueueBind(l.Endpoint, binding.key, binding.exchange, false, nil)
		}
		err := c.try(bind)
		if exchange, listed := l.transport.options.listed(binding.exchange); listed && hasCode(err, amqp.NotFound) {
			err = c.ensureExchange(exchange)
			if err == nil {
				err = c.try(bind)
			}
		}
		if err != nil {
			return fmt.Errorf("bind to %s: %w", binding, err)
		}
	}
	return nil
}
