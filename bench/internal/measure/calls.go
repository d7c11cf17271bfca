// Package measure puts work through a system, times it, and verifies its effects.
package measure

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/google/uuid"

	"github.com/gulobus/gulo/bench/internal/report"
	"github.com/gulobus/gulo/bench/internal/rig"
)

// Func measures one system for one round.
type Func func(context.Context, *rig.Round) (report.Sample, error)

// ErrRefused is the answer to a repeat of a service that stores no replies.
var ErrRefused = errors.New("the key has been used")

// Call sends a text under a key, and returns the reply.
type Call func(ctx context.Context, key, text string) (string, error)

// Service is a system that runs the round's handler once for each key.
type Service struct {
	Call Call
	// Stored counts the finished calls in its database.
	Stored func(context.Context) (int, error)
	Rows   Rows
	// Unguarded says that it ignores keys, and would run a repeat again.
	Unguarded bool
}

// OpenService starts a service, which lasts as long as the round.
type OpenService func(context.Context, *rig.Round) (Service, error)

// filler brings a 36-byte key up to a 120-byte text.
const filler = " Pack my box with five dozen liquor jugs; how vexingly quick daft zebras jump over!!"

// textOf gives each key a text of its own, so that a reply to the wrong call shows.
func textOf(key string) string { return key + filler }

func (s Service) echo(ctx context.Context, key, text string) error {
	reply, err := s.Call(ctx, key, text)
	if err == nil && reply != text {
		return fmt.Errorf("key %s got the reply %q", key, reply)
	}
	return err
}

// Caller makes calls with new keys, and remembers enough to verify them.
type Caller struct {
	Service
	sent rig.Tally
}

// NewKey makes one call with a random key.
func (c *Caller) NewKey(ctx context.Context) error { return c.first(ctx, uuid.NewString()) }

func (c *Caller) first(ctx context.Context, key string) error {
	text := textOf(key)
	c.sent.Add(text)
	return c.echo(ctx, key, text)
}

// Sent returns how many keys were used.
func (c *Caller) Sent() int { return c.sent.Count() }

// VerifyEffects fails unless each key has had one effect.
func (c *Caller) VerifyEffects(r *rig.Round) error { return r.Effects.Match(&c.sent) }

// verify also proves that the service is really guarded, and that it has stored every call.
func (c *Caller) verify(ctx context.Context, r *rig.Round, storedBefore int) error {
	key := uuid.NewString()
	if err := c.first(ctx, key); err != nil {
		return err
	}
	if !c.Unguarded {
		if err := c.echo(ctx, key, textOf(key)); err != nil && !errors.Is(err, ErrRefused) {
			return fmt.Errorf("repeat a key: %w", err)
		}
	}
	stored, err := c.Stored(ctx)
	if err == nil && stored-storedBefore != c.Sent() {
		err = fmt.Errorf("%d calls were answered, and %d are stored", c.Sent(), stored-storedBefore)
	}
	return errors.Join(c.VerifyEffects(r), c.Rows.match(ctx, &c.sent), err)
}

// NewKeys measures calls that each bring a random key.
func NewKeys(open OpenService) Func {
	return func(ctx context.Context, r *rig.Round) (sample report.Sample, err error) {
		var c Caller
		if c.Service, err = open(ctx, r); err != nil {
			return sample, err
		}
		storedBefore, err := c.Stored(ctx)
		if err != nil {
			return sample, err
		}
		if _, err = r.WarmUp().Drive(ctx, c.NewKey); err != nil {
			return sample, err
		}
		if sample, err = r.Time(ctx, func() (*rig.Histogram, error) { return r.Load.Drive(ctx, c.NewKey) }); err != nil {
			return sample, err
		}
		return sample, c.verify(ctx, r, storedBefore)
	}
}

// fillCallers is how many callers make what a round needs before it starts.
const fillCallers = 256

// Repeats measures calls that each repeat one of so many finished keys. On
// PostgreSQL, it fails if they write or lock a row.
func Repeats(open OpenService, finished int) Func {
	return func(ctx context.Context, r *rig.Round) (sample report.Sample, err error) {
		var c Caller
		if c.Service, err = open(ctx, r); err != nil {
			return sample, err
		}
		keys, err := c.finish(ctx, finished)
		if err != nil {
			return sample, err
		}
		repeat := func(ctx context.Context) error {
			key := keys[rand.IntN(len(keys))]
			return c.echo(ctx, key, textOf(key))
		}
		err = writesNothing(ctx, r.DB, func() (err error) {
			if _, err = r.WarmUp().Drive(ctx, repeat); err == nil {
				sample, err = r.Time(ctx, func() (*rig.Histogram, error) { return r.Load.Drive(ctx, repeat) })
			}
			return err
		})
		if err != nil {
			return sample, err
		}
		return sample, c.verify(ctx, r, 0)
	}
}

func (c *Caller) finish(ctx context.Context, n int) (keys []string, err error) {
	var mu sync.Mutex
	_, err = rig.Load{Callers: fillCallers, Calls: n}.Drive(ctx, func(ctx context.Context) error {
		key := uuid.NewString()
		mu.Lock()
		keys = append(keys, key)
		mu.Unlock()
		return c.first(ctx, key)
	})
	return keys, err
}

// heartbeatTables are written by the clock, whether or not calls come.
var heartbeatTables = []string{"gulo.instances", "gulo.queue_levels"}

func writesNothing(ctx context.Context, db *rig.Database, work func() error) error {
	if db == nil {
		return work()
	}
	before, err := db.RowVersions(ctx)
	if err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	after, err := db.RowVersions(ctx)
	for _, table := range heartbeatTables {
		delete(after, table)
	}
	for table := range after {
		if after[table] != before[table] {
			err = errors.Join(err, fmt.Errorf("repeats wrote or locked rows of %s", table))
		}
	}
	return err
}

// InProcess measures one text over and over, so that every allocation is the system's.
func InProcess(open func(context.Context, *rig.Round) (Call, error)) Func {
	return func(ctx context.Context, r *rig.Round) (report.Sample, error) {
		call, err := open(ctx, r)
		if err != nil {
			return report.Sample{}, err
		}
		c, text := Caller{Service: Service{Call: call}}, textOf("")
		sample, err := r.Time(ctx, func() (*rig.Histogram, error) {
			return r.Load.Drive(ctx, func(ctx context.Context) error {
				c.sent.Add(text)
				return c.echo(ctx, "", text)
			})
		})
		return sample, errors.Join(err, c.VerifyEffects(r))
	}
}
