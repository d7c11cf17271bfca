package postgres

import (
	"crypto/rand"
	"sync"
)

// largeTableBytes is 64 pages. With default costs, the planner stops reading a table whole at about 8.
const largeTableBytes = 512 << 10

// plainSeal offers [sealRouteByUpdate] only while any plan for it goes by the index. A route's
// connection has none of the store's [settings], and would keep a small table's plan as that grows.
type plainSeal struct {
	mu sync.Mutex
	// statement is empty unless the claims table is large.
	statement    string
	largestBytes int64
}

// noteSize takes the size of the claims table. If that has shrunk, some connection may
// have planned the statement since, so the next one gets a text that none has seen.
func (p *plainSeal) noteSize(bytes int64, statement string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if bytes < p.largestBytes/2 { // less than that may be two batches reporting out of order
		p.statement, p.largestBytes = "", 0
	}
	p.largestBytes = max(p.largestBytes, bytes)
	if p.statement == "" && bytes >= largeTableBytes {
		p.statement = statement + " /* " + rand.Text() + " */"
	}
}

func (p *plainSeal) current() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.statement
}
