package gulonats

import (
	"cmp"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Options configures a transport. Exactly one of URL, Conn and InProcess says
// where the server is, or the bus's Start fails. The rest have defaults.
type Options struct {
	// URL is a server's address, or several with commas between them. The
	// transport connects at Start, reconnects for ever, and closes at Stop.
	URL string
	// Conn is the user's own connection, which the transport never closes. Give
	// it nats.MaxReconnects(-1), or a long outage ends it for good. Set its error
	// handler before the bus starts: the transport learns of missing permissions there.
	Conn *nats.Conn
	// InProcess is an embedded server, such as a *natsserver.Server.
	InProcess nats.InProcessConnProvider
	// ConnectOptions add credentials, TLS and the like to URL or InProcess. By
	// default Start fails while the server is away. With
	// nats.RetryOnFailedConnect(true) it succeeds, and the bus is not ready until the server is there.
	ConnectOptions []nats.Option

	// Streams are created at Start, and again if they vanish. One that exists gains
	// the subjects and settings given here, but is never narrowed: a lower limit is
	// only logged, since it may come from an old build.
	// Leave out a stream that is managed elsewhere.
	Streams []jetstream.StreamConfig

	// Timeout bounds each wait for the server, such as for a publish to be confirmed. The default is 5 seconds.
	Timeout time.Duration
	// RequestTimeout bounds a [Remote] call whose context has no deadline, and a
	// served request that states none. The default is 30 seconds.
	RequestTimeout time.Duration
	// MaxRequests is how many requests one instance serves at once. Others are
	// answered Unavailable. The default is 1,024.
	MaxRequests int
}

func (o Options) withDefaults() Options {
	o.Timeout = cmp.Or(o.Timeout, 5*time.Second)
	o.RequestTimeout = cmp.Or(o.RequestTimeout, 30*time.Second)
	o.MaxRequests = cmp.Or(o.MaxRequests, 1024)
	return o
}
