// Package memqueue is one queue in memory, with the behaviour of a durable one
// but for leases, the inbox and dead letters.
package memqueue

import (
	"container/heap"
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/gulobus/gulo/durability"
)

// Queue holds entries until they are settled. Its callers keep it bounded, with WaitForRoom.
type Queue struct {
	mu       sync.Mutex
	sequence int64
	items    map[int64]*item
	// due holds the items that wait only for their time.
	due dueHeap
	// groups holds each group's items in order. Only the first is ever due or running.
	groups map[string]*list.List
	// tickets holds the items that have each ticket.
	tickets map[string]map[*item]bool
	running int
	// shrunk is closed when an item leaves, if someone waits for that.
	shrunk chan struct{}
}

type item struct {
	durability.Delivery
	at      time.Time
	running bool
	// withheld says that a transaction which has not ended has canceled it.
	withheld bool
	index    int // in the heap, or -1
	inGroup  *list.Element
}

// New returns an empty queue.
func New() *Queue {
	return &Queue{items: map[int64]*item{}, groups: map[string]*list.List{}, tickets: map[string]map[*item]bool{}}
}

// WaitForRoom reports whether the queue held fewer than capacity entries before ctx ended or stopped was closed.
func (q *Queue) WaitForRoom(ctx context.Context, stopped <-chan struct{}, capacity int) bool {
	for {
		q.mu.Lock()
		if len(q.items) < capacity {
			q.mu.Unlock()
			return true
		}
		if q.shrunk == nil {
			q.shrunk = make(chan struct{})
		}
		shrunk := q.shrunk
		q.mu.Unlock()
		select {
		case <-shrunk:
		case <-ctx.Done():
			return false
		case <-stopped:
			return false
		}
	}
}

// Add puts an entry at the end.
func (q *Queue) Add(entry durability.Entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sequence++
	it := &item{at: entry.At, index: -1}
	it.Entry, it.Sequence = entry, q.sequence
	if it.at.IsZero() {
		it.at = time.Now().Add(entry.Delay)
	}
	q.items[it.Sequence] = it
	if entry.Ticket != "" {
		if q.tickets[entry.Ticket] == nil {
			q.tickets[entry.Ticket] = map[*item]bool{}
		}
		q.tickets[entry.Ticket][it] = true
	}
	if entry.Group != "" {
		if q.groups[entry.Group] == nil {
			q.groups[entry.Group] = list.New()
		}
		it.inGroup = q.groups[entry.Group].PushBack(it)
	}
	q.offer(it)
}

// offer lets an item be fetched when it is due, unless something else holds it back.
func (q *Queue) offer(it *item) {
	firstOfGroup := it.inGroup == nil || it.inGroup.Prev() == nil
	if firstOfGroup && !it.withheld && !it.running && it.index < 0 {
		heap.Push(&q.due, it)
	}
}

// Fetch hands out up to limit entries that are due.
func (q *Queue) Fetch(limit int) (deliveries []durability.Delivery) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for now := time.Now(); len(deliveries) < limit && len(q.due) > 0 && !q.due[0].at.After(now); {
		it := heap.Pop(&q.due).(*item)
		it.running = true
		q.running++
		deliveries = append(deliveries, it.Delivery)
	}
	return deliveries
}

// Settle ends a delivery. A dead entry is just removed.
func (q *Queue) Settle(settlement durability.Settlement) {
	q.mu.Lock()
	defer q.mu.Unlock()
	it := q.items[settlement.Sequence]
	it.running = false
	q.running--
	if settlement.Outcome != durability.Retry {
		q.remove(it)
		return
	}
	it.at, it.Attempts = time.Now().Add(settlement.Delay), settlement.Failure.Attempts
	heap.Push(&q.due, it)
}

// Withhold sets aside the entries with a ticket that are not running, and returns
// how many. They keep their places until resolve drops them or puts them back.
func (q *Queue) Withhold(ticket string) (count int, resolve func(drop bool)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var withheld []*item
	for it := range q.tickets[ticket] {
		if it.running || it.withheld {
			continue
		}
		it.withheld, withheld = true, append(withheld, it)
		if it.index >= 0 {
			heap.Remove(&q.due, it.index)
		}
	}
	return len(withheld), func(drop bool) {
		q.mu.Lock()
		defer q.mu.Unlock()
		for _, it := range withheld {
			if drop {
				q.remove(it)
			} else {
				it.withheld = false
				q.offer(it)
			}
		}
	}
}

// remove forgets an item that is not in the heap.
func (q *Queue) remove(it *item) {
	delete(q.items, it.Sequence)
	delete(q.tickets[it.Ticket], it)
	if len(q.tickets[it.Ticket]) == 0 {
		delete(q.tickets, it.Ticket)
	}
	if q.shrunk != nil {
		close(q.shrunk)
		q.shrunk = nil
	}
	group := q.groups[it.Group]
	if group == nil {
		return
	}
	group.Remove(it.inGroup)
	if group.Len() == 0 {
		delete(q.groups, it.Group)
	} else {
		q.offer(group.Front().Value.(*item))
	}
}

// BusyWithin reports whether an entry is running, or will be due within a span of time.
func (q *Queue) BusyWithin(span time.Duration) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.running > 0 || (len(q.due) > 0 && time.Until(q.due[0].at) <= span)
}

// RunScheduled makes every entry due now.
func (q *Queue) RunScheduled() {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	for _, it := range q.items {
		if it.at.After(now) {
			it.at = now
		}
	}
	heap.Init(&q.due)
}

// Len returns how many entries the queue holds, running ones included.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items)
}

// Stats describes the queue, but for its name.
func (q *Queue) Stats() (stats durability.QueueStats) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	for _, it := range q.items {
		switch {
		case it.running:
			stats.Running++
		case it.at.After(now):
			stats.Scheduled++
		default:
			stats.Ready++
			stats.OldestAge = max(stats.OldestAge, now.Sub(it.at))
		}
	}
	return stats
}

type dueHeap []*item

func (h dueHeap) Len() int { return len(h) }

func (h dueHeap) Less(i, j int) bool {
	if h[i].at.Equal(h[j].at) {
		return h[i].Sequence < h[j].Sequence
	}
	return h[i].at.Before(h[j].at)
}

func (h dueHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *dueHeap) Push(x any) {
	x.(*item).index = len(*h)
	*h = append(*h, x.(*item))
}

func (h *dueHeap) Pop() any {
	last := len(*h) - 1
	it := (*h)[last]
	(*h)[last], *h, it.index = nil, (*h)[:last], -1
	return it
}
