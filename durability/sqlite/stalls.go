package sqlite

import (
	"sync"
	"time"
)

const (
	// shortestStall is the least time without the write lock that could cost a live owner its lease.
	shortestStall = 250 * time.Millisecond
	// stallGrace is how long owners get, after a stall, to renew or settle.
	stallGrace = time.Second
)

// stalls remembers when the write lock was last out of reach for long. Owners in
// other processes could neither renew nor settle then, so a lease that ended
// meanwhile does not show that its owner is gone.
type stalls struct {
	mu           sync.Mutex
	began, ended time.Time
	// lockedOutSince is when another connection's lock was first met, and zero once this store has had its turn.
	lockedOutSince time.Time
}

func (s *stalls) lockedOut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lockedOutSince.IsZero() {
		s.lockedOutSince = time.Now()
	}
}

func (s *stalls) lockedOutFor() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lockedOutSince.IsZero() {
		return 0
	}
	return time.Since(s.lockedOutSince)
}

func (s *stalls) gotLock() {
	s.mu.Lock()
	since := s.lockedOutSince
	s.lockedOutSince = time.Time{}
	s.mu.Unlock()
	if !since.IsZero() {
		s.lockWasTaken(since)
	}
}

// lockWasTaken notes that one holder had the lock from since until now.
func (s *stalls) lockWasTaken(since time.Time) {
	if time.Since(since) < shortestStall {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.began, s.ended = since, time.Now()
}

// lapsedBy returns the time by which a lease must have ended, for its work to be taken over.
func (s *stalls) lapsedBy() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.ended) < stallGrace {
		return s.began.UnixMicro()
	}
	return now()
}
