package gulorabbit

import (
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maxUnconfirmed bounds one route's messages in flight. A lane has room for the
// return of each: the client drops one that finds none, and the message would look delivered.
const maxUnconfirmed = 1024

var errNacked = errors.New("the server answered with a nack, as it does when a queue is full")

// returnedError is a message that the server gave back, since no queue took it.
type returnedError struct{ reply string }

func (e returnedError) Error() string { return "the server returned the message: " + e.reply }

// lane is the channel of one route. A refusal closes a channel, so routes do not share one.
type lane struct {
	connection *connection
	channel    *amqp.Channel
	returns    chan amqp.Return
	cause      func() error

	mu sync.Mutex
	// returned holds the server's reply to each returned message, by its ID, until its confirmation arrives.
	returned map[string]string
}

func openLane(c *connection) (*lane, error) {
	channel, err := c.Channel()
	if err != nil {
		return nil, err
	}
	closed := channel.NotifyClose(make(chan *amqp.Error, 1))
	l := &lane{
		connection: c, channel: channel, returned: map[string]string{},
		returns: channel.NotifyReturn(make(chan amqp.Return, maxUnconfirmed)),
		cause:   sync.OnceValue(func() error { return causeOf(closed) }),
	}
	err = channel.Confirm(false)
	if err != nil {
		return nil, fmt.Errorf("ask for confirmations: %w", err)
	}
	return l, nil
}

// publish returns nil once a queue has the message. No other message in flight may have its ID.
func (l *lane) publish(to address, msg amqp.Publishing) error {
	const mandatory, immediate = true, false
	confirmation, err := l.channel.PublishWithDeferredConfirm(to.exchange, to.key, mandatory, immediate, msg)
	confirmed := err == nil && confirmation.Wait()
	reply, returned := l.takeReturn(msg.MessageId)
	switch {
	case returned:
		return returnedError{reply}
	case confirmed:
		return nil
	case l.channel.IsClosed(): // which reads as a nack of everything in flight
		return l.cause()
	case err != nil:
		return err
	}
	return errNacked
}

// takeReturn comes after a message's confirmation, which the server sends after its return.
func (l *lane) takeReturn(id string) (reply string, returned bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for range len(l.returns) {
		next := <-l.returns
		l.returned[next.MessageId] = next.ReplyText
	}
	reply, returned = l.returned[id]
	delete(l.returned, id)
	return reply, returned
}
