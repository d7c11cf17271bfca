package servers

import (
	"context"
	"net"
	"time"

	"github.com/gulobus/gulo/internal/pause"
)

// lingerTime outlasts any rebalance of a Kafka group in a test.
const lingerTime = 2 * time.Minute

// ListenLingering is net.Listen for a server that must not learn at once that a client is gone.
//
// kfake needs it. It starts a group member's session only when it has answered that member's
// join, so a member that dies while joining would keep its partitions for ever. Kafka expires it.
func ListenLingering(network, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	return lingeringListener{listener}, nil
}

type lingeringListener struct{ net.Listener }

func (l lingeringListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	open, markClosed := context.WithCancel(context.Background())
	return lingeringConn{conn, open, markClosed}, nil
}

type lingeringConn struct {
	net.Conn
	open       context.Context
	markClosed context.CancelFunc
}

func (c lingeringConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if err != nil {
		pause.For(c.open, lingerTime)
	}
	return n, err
}

func (c lingeringConn) Write(data []byte) (int, error) {
	_, _ = c.Conn.Write(data) // Read reports a broken connection, later
	return len(data), nil
}

func (c lingeringConn) Close() error {
	c.markClosed()
	return c.Conn.Close()
}
