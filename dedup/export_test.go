package dedup

// Waiters returns how many repeats wait for their keys.
func (e *Engine) Waiters() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.waiters
}
