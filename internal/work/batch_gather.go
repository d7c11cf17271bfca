package work

import (
	"context"
	"sync"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/message"
)

// Each message of a batch is admitted and claimed in a run of its own. Where that
// run would call the handler, it joins the others, and waits for what becomes of it there.

// Batching is what a queue says about the batch that one of its messages may join.
type Batching struct {
	// Size is the most messages in it.
	Size int
	// Wait is how long this message waits for others.
	Wait time.Duration
	// Slots holds a token for each of the queue's handlers that is running.
	Slots chan struct{}
	// Hurry closes when batches are not to wait for more messages.
	Hurry <-chan struct{}
	// Halted reports whether the queue wants no more calls of its handlers, so that a failed batch is not split.
	Halted func() bool
	// Barred reports whether this message may no longer start, and must go back to its queue.
	Barred func() bool
}

// member is one message in a batch.
type member struct {
	// ctx has the message's caller and claim.
	ctx  context.Context
	run  *run
	done chan error
}

func (m *member) guarded() bool { return m.run.claim != nil }

// gatherer holds a handler's batches that still take messages, by tenant.
type gatherer struct {
	mu   sync.Mutex
	open map[string]*gathering
}

type gathering struct {
	members []*member
	full    chan struct{}
	// timer fires at due, when the least patient member has waited enough.
	due   time.Time
	timer *time.Timer
}

func (r *run) joinBatch(ctx context.Context) error {
	h, batching := r.handler, r.call.Delivery.Batching
	r.Context, r.result.Stage = ctx, Running
	if r.claim != nil && h.Guard.Rules().Kind == dedup.KindIdempotent {
		r.storedReply = r.replyToStore(encodeReply)
	}
	m := &member{ctx: ctx, run: r, done: make(chan error, 1)}
	if batching.Size == 1 {
		go runBatch([]*member{m})
		return <-m.done
	}

	tenant := message.CallerFrom(ctx).Tenant
	if opened := h.gatherer.add(tenant, m, batching); opened != nil {
		go func() {
			select {
			case <-opened.full:
			case <-opened.timer.C:
			case <-batching.Hurry:
			case <-r.runner.Patience.Done():
			}
			runBatch(h.gatherer.close(tenant, opened))
		}()
	}
	return <-m.done
}

// add returns the gathering if m is its first member.
func (g *gatherer) add(tenant string, m *member, batching *Batching) (opened *gathering) {
	due := time.Now().Add(batching.Wait)
	g.mu.Lock()
	defer g.mu.Unlock()
	joined := g.open[tenant]
	if joined == nil {
		if g.open == nil {
			g.open = map[string]*gathering{}
		}
		joined = &gathering{full: make(chan struct{}), due: due, timer: time.NewTimer(batching.Wait)}
		g.open[tenant], opened = joined, joined
	}
	if due.Before(joined.due) {
		joined.due = due
		joined.timer.Reset(batching.Wait)
	}
	joined.members = append(joined.members, m)
	if len(joined.members) >= batching.Size {
		delete(g.open, tenant)
		close(joined.full)
	}
	return opened
}

func (g *gatherer) close(tenant string, closing *gathering) []*member {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open[tenant] == closing {
		delete(g.open, tenant)
	}
	return closing.members
}
