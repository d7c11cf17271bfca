package bus

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/background"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
)

// phase is how far a bus has come. It only moves forward.
type phase int32

const (
	phaseNew phase = iota
	phasePreparing
	phaseOpening // messages flow, and listeners are opening
	phaseReady
	phaseDraining // not ready, and still serving
	phaseClosing  // only the work in hand may call or send
	phaseStopped
)

// lifecycle knows whether a bus takes work, and what it has in hand.
type lifecycle struct {
	// transition is held while the bus starts or stops. It guards transports.
	transition sync.Mutex
	// transports are those that have started.
	transports []port.Transport

	phase  atomic.Int32
	inHand background.Tally
	// patience is the root of queued handlers' contexts. It ends when a stop will wait no longer.
	patience     context.Context
	losePatience context.CancelCauseFunc
	// intake takes on stored work. upkeep serves the work in hand, and so outlasts it.
	intake, upkeep *background.Group
}

func newLifecycle() *lifecycle {
	l := &lifecycle{intake: background.NewGroup(), upkeep: background.NewGroup()}
	l.patience, l.losePatience = context.WithCancelCause(context.Background())
	return l
}

func (l *lifecycle) current() phase { return phase(l.phase.Load()) }

func (l *lifecycle) moveTo(next phase) { l.phase.Store(int32(next)) }

// enter counts a call as in hand until leave, unless the bus is not running.
func (l *lifecycle) enter() error {
	l.inHand.Begin()
	if now := l.current(); now < phaseOpening || now == phaseStopped {
		l.leave()
		return refusal.NotRunning()
	}
	return nil
}

// enterFrom is enter for a call that a closing bus takes only from the work in
// hand. Otherwise steady callers could keep a stop from ever ending.
func (l *lifecycle) enterFrom(ctx context.Context) error {
	if err := l.enter(); err != nil {
		return err
	}
	if l.current() == phaseClosing && ctx.Value(ambient.HandlingKey{}) == nil && ctx.Value(ambient.ClaimKey{}) == nil {
		l.leave()
		return refusal.NotRunning()
	}
	return nil
}

func (l *lifecycle) leave() { l.inHand.End() }
