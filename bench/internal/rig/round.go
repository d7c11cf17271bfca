// Package rig gives each round of a benchmark its servers, its load and its gauges.
package rig

import (
	"context"
	"errors"
	"slices"
	"time"
)

const closeTimeout = time.Minute

// Cleanups undo things in reverse order.
type Cleanups struct{ undo []func(context.Context) error }

// Defer adds a step to Close.
func (c *Cleanups) Defer(undo func(context.Context) error) { c.undo = append(c.undo, undo) }

// DeferClose is Defer for a step that needs no context.
func (c *Cleanups) DeferClose(undo func() error) {
	c.Defer(func(context.Context) error { return undo() })
}

// DeferStop is Defer for a step that cannot fail.
func (c *Cleanups) DeferStop(undo func()) {
	c.Defer(func(context.Context) error { undo(); return nil })
}

// Close runs the steps once, even after an interrupt.
func (c *Cleanups) Close() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, undo := range slices.Backward(c.undo) {
		err = errors.Join(err, undo(ctx))
	}
	c.undo = nil
	return err
}

// Round is one measurement of one system.
type Round struct {
	Cleanups
	Load Load
	// Connections is how many the system may have to its database, listeners included.
	Connections int
	// RoundTrip is added to each of the system's round trips to PostgreSQL.
	RoundTrip time.Duration
	// Effects holds the text of each call that reached the handler.
	Effects Tally
	// Cell outlives the round: it is closed when every system has had its rounds.
	Cell *Cleanups
	// Cluster holds the round's database.
	Cluster *Cluster
	// DB is the round's database, or nil while it has none.
	DB *Database
}

// Handle is the work behind every system: it records the effect and echoes the text.
func (r *Round) Handle(text string) string {
	r.Effects.Add(text)
	return text
}

// Database returns the round's database. Unless DB was set, that is a new one, dropped with the round.
func (r *Round) Database(ctx context.Context) (db *Database, err error) {
	if r.DB == nil {
		r.DB, err = r.Cluster.NewDatabase(ctx, &r.Cleanups)
	}
	return r.DB, err
}

// WarmUp is the load that opens connections and prepares statements before the clock starts.
func (r *Round) WarmUp() Load {
	return Load{Callers: r.Load.Callers, Duration: min(r.Load.Duration/5, time.Second)}
}
