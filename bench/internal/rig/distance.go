package rig

import (
	"context"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// distant makes each round trip on dial's connections take at least so much
// longer. A client writes once for each, so this needs no proxy to share the processors.
func distant(dial pgconn.DialFunc, roundTrip time.Duration) pgconn.DialFunc {
	if roundTrip == 0 {
		return dial
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return distantConn{conn, roundTrip}, nil
	}
}

type distantConn struct {
	net.Conn
	roundTrip time.Duration
}

func (c distantConn) Write(data []byte) (int, error) {
	time.Sleep(c.roundTrip)
	return c.Conn.Write(data)
}
