package gulorabbit

import (
	"cmp"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Options configures a transport. Only URL is required.
type Options struct {
	// URL is the server's address, with its credentials and virtual host: amqps://user:password@host/vhost.
	// For a cluster, give a name or a load balancer that leads to any of its nodes.
	URL string
	// Config is amqp091-go's own, for TLS, SASL and the like. Its Heartbeat is 5 seconds
	// by default. Its Recovery is ignored, since the transport reconnects by itself.
	Config amqp.Config
	// Exchanges are declared if they are missing, at Start and if they vanish. One
	// that exists is left as it is. Leave out an exchange that is managed elsewhere.
	Exchanges []Exchange
	// Timeout bounds each wait for the server, such as for a message to be confirmed. The default is 5 seconds.
	Timeout time.Duration
}

// Exchange is a durable exchange, which routes each message to the queues that are bound to it.
type Exchange struct {
	Name string
	// Kind is "direct", "fanout" or the like. The default is "topic".
	Kind string
}

func (o Options) withDefaults() Options {
	o.Timeout = cmp.Or(o.Timeout, 5*time.Second)
	o.Config.Heartbeat = cmp.Or(o.Config.Heartbeat, 5*time.Second)
	o.Config.Recovery = nil // it reopens a channel in place, so a late acknowledgement could settle another message
	return o
}
