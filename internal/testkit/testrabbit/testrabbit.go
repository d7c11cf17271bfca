// Package testrabbit gives the tests of a package one RabbitMQ node, and each a queue and a plain client.
package testrabbit

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

// MaxBytes is the largest body that the node takes.
const MaxBytes = 64 << 10

// Beside guest, the node has the user Powerless, who may connect and do nothing else.
const (
	Powerless = "powerless"
	Password  = "not-for-the-logs"
)

const definitions = `{
	"vhosts": [{"name": "/"}],
	"users": [{"name": "guest", "password": "guest", "tags": ""}, {"name": "` + Powerless + `", "password": "` + Password + `", "tags": ""}],
	"permissions": [
		{"user": "guest", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"},
		{"user": "` + Powerless + `", "vhost": "/", "configure": "^$", "write": "^$", "read": "^$"}
	]
}`

var started *servers.RabbitMQ

// Node returns the node, and starts it at the first call. It may be called from an example.
var Node = sync.OnceValues(func() (_ *servers.RabbitMQ, err error) {
	dir, err := os.MkdirTemp("", "gulo-definitions-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "definitions.json")
	err = os.WriteFile(path, []byte(definitions), 0o600)
	if err != nil {
		return nil, err
	}
	started, err = servers.StartRabbitMQ(context.Background(), "load_definitions = "+path, "max_message_size = "+strconv.Itoa(MaxBytes))
	return started, err
})

// Main runs a package's tests, ends the node, and fails if a goroutine is left.
func Main(m *testing.M) { goleak.VerifyTestMain(closing{m}) }

type closing struct{ *testing.M }

func (m closing) Run() int {
	status := m.M.Run()
	if started != nil && started.Close() != nil {
		return 1
	}
	return status
}

// Site is a name of one test's own, for a queue and an exchange, and a plain client.
type Site struct {
	*servers.RabbitMQ
	Name string
	t    testing.TB
	conn *amqp.Connection
}

// New declares nothing.
func New(t testing.TB) *Site {
	t.Helper()
	node, err := Node()
	testenv.Require(t, err)
	conn, err := amqp.Dial(node.URL())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &Site{RabbitMQ: node, Name: "test-" + rand.Text(), t: t, conn: conn}
}

// Do runs work on a new channel.
func (s *Site) Do(work func(*amqp.Channel) error) {
	s.t.Helper()
	channel, err := s.conn.Channel()
	require.NoError(s.t, err)
	defer channel.Close()
	require.NoError(s.t, work(channel))
}

// Publish puts messages in the queue, as a program without Gulo would.
func (s *Site) Publish(messages ...amqp.Publishing) {
	s.t.Helper()
	s.Do(func(channel *amqp.Channel) error {
		require.NoError(s.t, channel.Confirm(false))
		var confirmations []*amqp.DeferredConfirmation
		for _, msg := range messages {
			confirmation, err := channel.PublishWithDeferredConfirm("", s.Name, false, false, msg)
			require.NoError(s.t, err)
			confirmations = append(confirmations, confirmation)
		}
		for _, confirmation := range confirmations {
			require.True(s.t, confirmation.Wait())
		}
		return nil
	})
}

// Queue returns the queue's consumers, and its messages that none of them holds.
func (s *Site) Queue() (queue amqp.Queue) {
	s.t.Helper()
	s.Do(func(channel *amqp.Channel) (err error) {
		queue, err = channel.QueueDeclarePassive(s.Name, true, false, false, false, nil)
		return err
	})
	return queue
}
