package retry

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/gulobus/gulo/internal/pause"
)

const defaultPatience = time.Minute

// Pacer spaces a client's tries of one call.
type Pacer struct {
	giveUp   time.Time
	failures int
}

// NewPacer allows tries until ctx's deadline. Without one it allows them for patience, of which zero is a minute.
func NewPacer(ctx context.Context, patience time.Duration) *Pacer {
	giveUp, limited := ctx.Deadline()
	if !limited {
		giveUp = time.Now().Add(cmp.Or(patience, defaultPatience))
	}
	return &Pacer{giveUp: giveUp}
}

// Wait pauses for at least as long as the server asked. It reports false, at
// once, if no time would be left for another try.
func (p *Pacer) Wait(ctx context.Context, asked time.Duration) bool {
	p.failures++
	left := time.Until(p.giveUp)
	asked = min(max(asked, 0), left)
	wait := max(Backoff(50*time.Millisecond, 2*time.Second, p.failures), asked+rand.N(max(asked, 0)/4+1))
	return wait < left && ctx.Err() == nil && pause.For(ctx, wait)
}
