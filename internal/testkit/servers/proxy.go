package servers

import (
	"bytes"
	"context"
	"net"
	"sync"
)

// Proxy forwards loopback TCP connections to one server, and breaks them on
// demand. It is safe for concurrent use.
type Proxy struct {
	upstream string
	listener net.Listener
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu       sync.Mutex
	links    map[*link]struct{}
	refusing bool
	thawed   chan struct{} // nil unless frozen
	trap     *trap
	hold     *hold
}

// A link is one client's connection and the proxy's own to the server.
type link struct {
	ctx    context.Context
	cut    context.CancelFunc
	client net.Conn

	// Guarded by Proxy.mu.
	tail   []byte // the end of the client's last write, where a match may begin
	sprung *trap
}

type trap struct {
	needle  []byte
	dropped chan struct{}
}

type hold struct {
	needle            []byte
	reached, released chan struct{}
}

// StartProxy listens on a free loopback port, and forwards to upstreamAddr.
func StartProxy(upstreamAddr string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &Proxy{upstream: upstreamAddr, listener: listener, stop: stop, links: map[*link]struct{}{}}
	p.running.Go(func() { p.accept(ctx) })
	return p, nil
}

// Addr returns the host and port that clients connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut closes every open connection. New ones are still served.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.cut()
		_ = l.client.Close()
	}
}

// Refuse closes new connections at once, until Resume. Open ones carry on, so
// an outage is Refuse and then Cut.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing = true
}

// Freeze holds back everything, in both directions and on new connections too,
// until Resume. Nothing is lost, and neither side sees the other close.
func (p *Proxy) Freeze() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.thawed == nil {
		p.thawed = make(chan struct{})
	}
}

// Resume undoes Refuse and Freeze.
func (p *Proxy) Resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing = false
	if p.thawed != nil {
		close(p.thawed)
		p.thawed = nil
	}
}

// DropAnswerTo loses one answer. The next client write that contains needle
// reaches the server; when the server answers, that connection is closed
// instead, and so is the returned channel. A later call replaces a needle that
// has not been seen yet.
func (p *Proxy) DropAnswerTo(needle []byte) (dropped <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = &trap{needle: bytes.Clone(needle), dropped: make(chan struct{})}
	for l := range p.links {
		l.tail = nil
	}
	return p.trap.dropped
}

// HoldRequest keeps back the next client write that contains needle, and closes
// reached when it has one. Call release once, to send it on or to stop looking.
func (p *Proxy) HoldRequest(needle []byte) (reached <-chan struct{}, release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := &hold{needle: bytes.Clone(needle), reached: make(chan struct{}), released: make(chan struct{})}
	p.hold = h
	return h.reached, func() { close(h.released) }
}

// Close closes the port and every connection, and waits for the proxy's goroutines.
func (p *Proxy) Close() error {
	err := p.listener.Close()
	p.stop()
	p.running.Wait()
	return err
}

func (p *Proxy) accept(ctx context.Context) {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		if p.refusing {
			_ = client.Close()
		} else {
			l := &link{client: client}
			l.ctx, l.cut = context.WithCancel(ctx)
			p.links[l] = struct{}{}
			p.running.Go(func() { p.serve(l) })
		}
		p.mu.Unlock()
	}
}

func (p *Proxy) serve(l *link) {
	defer func() {
		l.cut()
		_ = l.client.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.links, l)
	}()
	server, err := new(net.Dialer).DialContext(l.ctx, "tcp", p.upstream)
	if err != nil {
		return
	}
	defer server.Close()
	p.running.Go(func() { p.pump(l, l.client, server, p.passRequest) })
	p.running.Go(func() { p.pump(l, server, l.client, p.passAnswer) })
	<-l.ctx.Done()
}

// pump copies one direction of l, and cuts l when that ends or pass says no.
func (p *Proxy) pump(l *link, from, to net.Conn, pass func(*link, []byte) bool) {
	defer l.cut()
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		p.waitWhileFrozen(l)
		if err != nil || l.ctx.Err() != nil || !pass(l, buf[:n]) {
			return
		}
		_, err = to.Write(buf[:n])
		if err != nil {
			return
		}
	}
}

func (p *Proxy) waitWhileFrozen(l *link) {
	p.mu.Lock()
	thawed := p.thawed
	p.mu.Unlock()
	if thawed != nil {
		select {
		case <-thawed:
		case <-l.ctx.Done():
		}
	}
}

func (p *Proxy) waitIfHeld(l *link, request []byte) {
	p.mu.Lock()
	h := p.hold
	if h == nil || !bytes.Contains(request, h.needle) {
		p.mu.Unlock()
		return
	}
	p.hold = nil
	p.mu.Unlock()
	close(h.reached)
	select {
	case <-h.released:
	case <-l.ctx.Done():
	}
}

func (p *Proxy) passRequest(l *link, data []byte) bool {
	p.waitIfHeld(l, data)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trap == nil || l.sprung != nil {
		return true
	}
	l.tail = append(l.tail, data...)
	if bytes.Contains(l.tail, p.trap.needle) {
		l.sprung, p.trap = p.trap, nil
	} else {
		l.tail = l.tail[max(0, len(l.tail)-len(p.trap.needle)):]
	}
	return true
}

func (p *Proxy) passAnswer(l *link, _ []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.sprung != nil {
		close(l.sprung.dropped)
	}
	return l.sprung == nil
}
