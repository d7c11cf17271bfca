package gulonats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/pause"
)

func (t *Transport) connect(ctx context.Context) (*link, error) {
	if t.options.Conn != nil {
		if t.options.Conn.IsClosed() {
			return nil, errors.New("Options.Conn is closed")
		}
		return t.newLink(t.options.Conn, false)
	}
	conn, err := dial(ctx, t.options.URL, t.connectOptions())
	if err != nil {
		return nil, err
	}
	return t.newLink(conn, true)
}

func (t *Transport) newLink(conn *nats.Conn, owned bool) (*link, error) {
	l := &link{conn: conn, timeout: t.options.Timeout, owned: owned, denials: t.denials}
	var err error
	l.js, err = jetstream.New(conn, jetstream.WithDefaultTimeout(t.options.Timeout))
	if err != nil {
		l.close()
		return nil, err
	}
	t.denials.listenTo(conn)
	return l, nil
}

func (t *Transport) connectOptions() []nats.Option {
	log := t.host.Log
	return slices.Concat([]nats.Option{
		nats.Name("gulo"),
		nats.InProcessServer(t.options.InProcess),
		nats.Timeout(t.options.Timeout),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(broker.RetryInterval),
		nats.PingInterval(10 * time.Second), // the default takes minutes to notice a silent server
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			log.Warn("the connection to NATS was lost, and will be made again", "error", err)
		}),
		nats.ReconnectHandler(func(*nats.Conn) { log.Info("the connection to NATS is back") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if !errors.Is(err, nats.ErrPermissionViolation) { // denials logs those
				log.Warn("NATS reported an error", "error", err)
			}
		}),
	}, t.options.ConnectOptions)
}

// dial is nats.Connect under a context, which the client does not take.
func dial(ctx context.Context, address string, options []nats.Option) (*nats.Conn, error) {
	type result struct {
		conn *nats.Conn
		err  error
	}
	dialer, finished := newAbortableDialer(), make(chan result)
	go func() {
		var r result
		defer func() {
			if value := recover(); value != nil { // in the user's dialer or source of credentials
				r.err = fmt.Errorf("panic: %v", value)
			}
			select {
			case finished <- r:
			case <-ctx.Done():
				r.conn.Close() // safe on nil
			}
		}()
		r.conn, r.err = nats.Connect(address, append(options, dialer.install)...)
	}()
	select {
	case r := <-finished:
		if _, quotesPassword := errors.AsType[*url.Error](r.err); quotesPassword {
			return nil, errors.New("connect: Options.URL is not a valid URL: percent-encode any special character in its password")
		}
		if r.err != nil {
			return nil, fmt.Errorf("connect: %w", r.err)
		}
		return r.conn, nil
	case <-ctx.Done():
		dialer.abort()
		return nil, fmt.Errorf("connect: %w", ctx.Err())
	}
}

// abortableDialer lets an abandoned connect close its socket at once.
type abortableDialer struct {
	dialer net.Dialer
	ctx    context.Context
	cancel context.CancelFunc

	mu     sync.Mutex
	latest net.Conn
}

func newAbortableDialer() *abortableDialer {
	d := &abortableDialer{}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	return d
}

// install is a nats.Option that comes last. It leaves a custom dialer alone.
func (d *abortableDialer) install(o *nats.Options) error {
	if _, ours := o.CustomDialer.(*abortableDialer); ours || o.CustomDialer == nil {
		d.dialer = *cmp.Or(o.Dialer, &net.Dialer{Timeout: o.Timeout})
		o.CustomDialer = d
	}
	return nil
}

func (d *abortableDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := d.dialer.DialContext(d.ctx, network, address)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		_ = conn.Close()
		return nil, d.ctx.Err()
	}
	d.latest = conn
	return conn, nil
}

func (d *abortableDialer) abort() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cancel()
	if d.latest != nil {
		_ = d.latest.Close()
	}
}

// stayConnected replaces a connection that the client has given up. It does so
// after any error from the server that it does not know, such as for a message
// above a max_payload that was lowered while it was connected. It also asks
// again for subscriptions that were denied, in case the permission has come.
func (t *Transport) stayConnected(ctx context.Context) {
	for {
		l := t.link.Load()
		awaitClosed(ctx, l.conn, checkInterval)
		lost := l.conn.IsClosed()
		if ctx.Err() != nil || (lost && !l.replaceable()) {
			return
		}
		if lost {
			t.replace(ctx, l)
		}
		for _, r := range t.responders {
			if lost || r.health() != nil {
				t.denials.forget(r.isDenied)
				_ = r.subscribe(t.link.Load()) // fails only on a closed connection, which the next round replaces
			}
		}
	}
}

func awaitClosed(ctx context.Context, conn *nats.Conn, limit time.Duration) {
	closed := conn.StatusChanged(nats.CLOSED)
	defer conn.RemoveStatusListener(closed)
	if !conn.IsClosed() {
		select {
		case <-closed:
		case <-time.After(limit):
		case <-ctx.Done():
		}
	}
}

func (t *Transport) replace(ctx context.Context, old *link) {
	t.host.Log.Warn("the server ended the connection to NATS, and a new one will be made", "error", old.conn.LastError())
	for tries := 1; pause.For(ctx, broker.Backoff(tries)); tries++ {
		next, err := t.redial(ctx, old)
		if err == nil {
			t.link.Store(next)
			return
		}
		if tries == 1 && ctx.Err() == nil {
			t.host.Log.Warn("NATS cannot be reached, and will be tried again", "error", err)
		}
	}
}

// replaceable is false where the user closed the connection, or limited its reconnects.
func (l *link) replaceable() bool {
	err := l.conn.LastError()
	if err != nil && strings.Contains(strings.ToLower(err.Error()), "maximum payload") {
		return true
	}
	return l.owned && l.conn.Opts.AllowReconnect && l.conn.Opts.MaxReconnect < 0
}

func (t *Transport) redial(ctx context.Context, old *link) (*link, error) {
	if t.options.Conn == nil {
		return t.connect(ctx)
	}
	conn, err := dial(ctx, "", []nats.Option{func(o *nats.Options) error {
		*o = old.conn.Opts
		o.ClosedCB, o.NoCallbacksAfterClientClose = nil, true // the user's own connection has closed already
		return nil
	}})
	if err != nil {
		return nil, err
	}
	return t.newLink(conn, true)
}
