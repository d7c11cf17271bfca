package queue

import (
	"context"
	"sync"
	"time"

	"github.com/gulobus/gulo/internal/pause"
)

// Messages due within alarmHorizon get an alarm, one for each alarmStep. Polling finds the others.
const (
	alarmHorizon = 10 * time.Second
	alarmStep    = 5 * time.Millisecond
)

// alarms tell a worker when to look for work.
type alarms struct {
	ring chan struct{}

	mu    sync.Mutex
	set   map[time.Duration]bool
	epoch time.Time
}

func newAlarms() *alarms {
	return &alarms{ring: make(chan struct{}, 1), set: map[time.Duration]bool{}, epoch: time.Now()}
}

func (a *alarms) ringAfter(delay time.Duration) {
	if delay <= 0 {
		signal(a.ring)
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Since(a.epoch)
	due := (now + delay).Truncate(alarmStep) + alarmStep
	if a.set[due] {
		return
	}
	a.set[due] = true
	time.AfterFunc(due-now, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.set, due)
		signal(a.ring)
	})
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func unsignal(c chan struct{}) {
	select {
	case <-c:
	default:
	}
}

// reopen makes the worker, which may be nil, look for work now, even if its gate was closed.
func (w *worker) reopen() {
	if w != nil {
		signal(w.gate.reopened)
		signal(w.alarms.ring)
	}
}

// wakeAfter makes the worker, which may be nil, look for work after a delay.
func (w *worker) wakeAfter(delay time.Duration) {
	if w != nil && delay <= alarmHorizon {
		w.alarms.ringAfter(delay)
	}
}

// WakeAfter makes a queue's worker look in the store after a delay, if this bus works that queue.
func (s *Set) WakeAfter(name string, delay time.Duration) {
	if q := s.queues[name]; q != nil {
		q.stored.wakeAfter(delay)
	}
}

// WakeAll makes every worker look for work now.
func (s *Set) WakeAll() {
	for _, q := range s.queues {
		q.stored.reopen()
		q.local.reopen()
	}
}

// listen wakes workers when other instances store messages.
func (s *Set) listen(ctx context.Context) {
	for more := true; more; more = pause.For(ctx, time.Second) {
		err := s.config.Store.Watch(ctx, func(name string) {
			if name != "" {
				s.WakeAfter(name, 0)
				return
			}
			s.listening.Store(nil)
			s.WakeAll() // for whatever was announced while nobody listened
		})
		if ctx.Err() != nil {
			return
		}
		previous := s.listening.Swap(&err)
		if previous == nil {
			s.config.Observer.Log.Warn("notifications from other instances stopped; polling goes on", "error", err)
		}
	}
}

// NotificationsError says why other instances cannot wake this one, or is nil.
func (s *Set) NotificationsError() error {
	if err := s.listening.Load(); err != nil {
		return *err
	}
	return nil
}
