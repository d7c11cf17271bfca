// Package listen opens a server's port.
package listen

import (
	"context"
	"net"
)

// Open returns the user's listener, or else a new one on addr. If ctx has
// ended, nobody is waiting for the server or will stop it, so the port is freed instead.
func Open(ctx context.Context, own net.Listener, addr string) (listener net.Listener, err error) {
	listener = own
	if listener == nil {
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", addr)
		if err != nil {
			return nil, err
		}
	}
	if ctx.Err() != nil {
		_ = listener.Close()
		return nil, ctx.Err()
	}
	return listener, nil
}
