package postgres

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/internal/deferral"
)

// spell is a state that ends by itself.
type spell struct{ until atomic.Pointer[time.Time] }

func (s *spell) begin(length time.Duration) { s.until.Store(new(time.Now().Add(length))) }

func (s *spell) lasts() bool {
	until := s.until.Load()
	return until != nil && time.Now().Before(*until)
}

// recentTexts is a set of statements' texts, each of which leaves it by itself.
type recentTexts struct {
	texts sync.Map
	size  atomic.Int64
}

func (r *recentTexts) add(text string, memory time.Duration) (known bool) {
	_, known = r.texts.LoadOrStore(text, nil)
	if !known {
		r.size.Add(1)
		time.AfterFunc(memory, func() {
			r.texts.Delete(text)
			r.size.Add(-1)
		})
	}
	return known
}

func (r *recentTexts) has(text string) bool {
	_, known := r.texts.Load(text)
	return known
}

// wholeText stands for a call where none of its statements can be singled out, since other calls may share some of them.
func wholeText(c *deferral.Commit) string {
	return strings.Join(column(c.Statements, func(s *deferral.Statement) string { return s.SQL }), ";")
}

// blame notes a statement that has held its group up.
func (g *grouping) blame(text string, metLock bool) {
	switch {
	case !metLock:
		g.slow.add(text, slownessMemory)
	case g.blocked.add(text, contentionMemory):
		g.slow.add(text, contentionMemory)
	}
}

func (g *grouping) isSlow(c *deferral.Commit) bool {
	return g.slow.size.Load() > 0 &&
		(g.slow.has(wholeText(c)) || slices.ContainsFunc(c.Statements, func(s deferral.Statement) bool { return g.slow.has(s.SQL) }))
}

// dismissSlow returns the members that may stay in a group. The others need a seat.
func (g *grouping) dismissSlow(members []member) []member {
	return slices.DeleteFunc(members, func(m member) bool {
		slow := g.isSlow(m.Commit)
		if slow {
			m.outcome.Seats = g.seats
		}
		return slow
	})
}
