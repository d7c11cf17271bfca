package gulonats

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/pause"
)

// What a listener can tell the server of a delivery.
var (
	acknowledged = []byte("+ACK")
	givenBack    = []byte("-NAK")
	inProgress   = []byte("+WPI")
)

// batch is a [broker.Batch] of one consumer's messages.
type batch struct {
	listener   *listener
	deliveries []*nats.Msg
	messages   []broker.Message
	ackWait    time.Duration
	settled    atomic.Int64
}

func (b *batch) Messages() []broker.Message { return b.messages }

func (b *batch) Acknowledge(from, to int) {
	b.settled.Store(int64(to))
	b.tell(b.deliveries[from:to], acknowledged)
	b.listener.lastAcknowledged = b.deliveries[to-1].Reply
}

func (b *batch) GiveBack(from int) {
	b.settled.Store(int64(len(b.deliveries)))
	b.tell(b.deliveries[from:], givenBack)
}

func (b *batch) Hold(ctx context.Context) (release func()) {
	ctx, cancel := context.WithCancel(ctx)
	var holding sync.WaitGroup
	holding.Go(func() {
		for pause.For(ctx, b.ackWait/4) {
			b.tell(b.deliveries[b.settled.Load():], inProgress)
		}
	})
	return func() {
		cancel()
		holding.Wait()
	}
}

// tell uses the current connection, which need not be the one that fetched.
func (b *batch) tell(deliveries []*nats.Msg, news []byte) {
	conn := b.listener.transport.link.Load().conn
	for _, delivery := range deliveries {
		_ = conn.Publish(delivery.Reply, news) // if it is lost, the server delivers again
	}
}
