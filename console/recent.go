package console

import (
	"maps"
	"sync"
	"time"
)

// repeatWindow is how long a repeated change counts as a second click.
const repeatWindow = 10 * time.Second

// recentChanges adds up the clicks of one button. A browser abandons the first click
// of two and shows the second's answer, which by itself would say that nothing was done.
type recentChanges struct {
	mu     sync.Mutex
	byLink map[string]*tally
}

type tally struct {
	turn sync.Mutex
	done int

	// Guarded by recentChanges.mu.
	clicks  int
	endedAt time.Time
}

// do runs change after any other of the same link, and returns the count of them all. change is given the count so far.
func (r *recentChanges) do(link string, change func(done int) (int, error)) (int, error) {
	t := r.join(link)
	defer r.leave(t)
	t.turn.Lock()
	defer t.turn.Unlock()
	n, err := change(t.done)
	t.done += n
	return t.done, err
}

func (r *recentChanges) join(link string) *tally {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.byLink, func(_ string, t *tally) bool { return t.clicks == 0 && time.Since(t.endedAt) > repeatWindow })
	if r.byLink == nil {
		r.byLink = map[string]*tally{}
	}
	if r.byLink[link] == nil {
		r.byLink[link] = &tally{}
	}
	r.byLink[link].clicks++
	return r.byLink[link]
}

func (r *recentChanges) leave(t *tally) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t.clicks--
	if t.endedAt.IsZero() { // later clicks must not keep the window open
		t.endedAt = time.Now()
	}
}
