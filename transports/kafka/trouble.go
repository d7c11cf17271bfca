package gulokafka

import (
	"sync"
	"time"
)

// trouble is a fault that is retried, such as a change of leader. It counts against health only once it has lasted.
type trouble struct {
	mu          sync.Mutex
	err         error
	first, last time.Time
}

func (t *trouble) note(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = time.Now()
	if t.err == nil {
		t.first = t.last
	}
	t.err = err
}

func (t *trouble) end() { t.endIfQuietFor(0) }

func (t *trouble) endIfQuietFor(quiet time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.last) >= quiet {
		t.err = nil
	}
}

// after returns the fault if it began longer ago than patience.
func (t *trouble) after(patience time.Duration) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.first) < patience {
		return nil
	}
	return t.err
}
