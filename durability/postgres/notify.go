package postgres

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/pause"
)

const (
	// announceGap coalesces notifications, each of which takes a lock on the whole cluster.
	announceGap     = 20 * time.Millisecond
	announceTimeout = 2 * time.Second
	// quietLimit is how long a listener hears nothing before it checks that its connection lives,
	// and still leads to the primary.
	quietLimit = 10 * time.Second
)

// announcer tells other instances which queues have work, outside the
// transactions that stored it. The channel has the schema's name.
type announcer struct {
	store *Store
	// sender begins each payload, so that a store can ignore its own.
	sender string

	mu      sync.Mutex
	queues  map[string]bool
	running bool
	closing context.Context
	close   context.CancelFunc
	done    sync.WaitGroup
}

func newAnnouncer(s *Store) *announcer {
	a := &announcer{store: s, sender: rand.Text()[:8], queues: map[string]bool{}}
	a.closing, a.close = context.WithCancel(context.Background())
	return a
}

func (a *announcer) announceEntries(entries []durability.Entry) {
	a.announce(slices.Compact(column(entries, func(e *entry) string { return e.Queue }))...)
}

func (a *announcer) announce(queues ...string) {
	if a.store.options.DisableListen || len(queues) == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, queue := range queues {
		a.queues[queue] = true
	}
	if !a.running && a.closing.Err() == nil {
		a.running = true
		a.done.Go(a.run)
	}
}

func (a *announcer) run() {
	for {
		a.mu.Lock()
		queues := slices.Collect(maps.Keys(a.queues))
		clear(a.queues)
		a.running = len(queues) > 0
		a.mu.Unlock()
		if len(queues) == 0 {
			return
		}

		ctx, cancel := context.WithTimeout(context.Background(), announceTimeout)
		t := a.store.newRoundTrip(`SELECT set_config('synchronous_commit', 'off', true)`)
		t.add(`SELECT pg_notify($1, $2 || ' ' || queue) FROM unnest($3::text[]) AS queue`, string(a.store.schema), a.sender, queues)
		_ = t.commit(ctx) // polling covers a lost notification
		cancel()
		pause.For(a.closing, announceGap)
	}
}

// stop returns once all that was announced has gone out.
func (a *announcer) stop() {
	a.mu.Lock()
	a.close()
	a.mu.Unlock()
	a.done.Wait()
}

// Watch implements durability.Store.
func (s *Store) Watch(ctx context.Context, wake func(queue string)) error {
	if s.options.DisableListen {
		wake("")
		<-ctx.Done()
		return ctx.Err()
	}
	pooled, err := acquireWritable(ctx, s.own)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	limited := func(within context.Context, call func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(within, quietLimit)
		defer cancel()
		return call(ctx)
	}
	defer func() { _ = limited(context.WithoutCancel(ctx), conn.Close) }()

	err = limited(ctx, func(ctx context.Context) error {
		_, err := conn.Exec(ctx, s.sql(`LISTEN {schema}`))
		return err
	})
	if err == nil {
		wake("")
	}
	for err == nil {
		err = limited(ctx, func(ctx context.Context) error {
			heard, err := conn.WaitForNotification(ctx)
			if heard != nil { // a pool's own OnNotification takes it otherwise
				if sender, queue, _ := strings.Cut(heard.Payload, " "); sender != s.announcer.sender && queue != "" {
					wake(queue)
				}
			}
			return err
		})
		if err != nil && ctx.Err() == nil && !conn.IsClosed() {
			err = limited(ctx, func(ctx context.Context) error { return checkWritable(ctx, conn.PgConn()) })
		}
	}
	return err
}
