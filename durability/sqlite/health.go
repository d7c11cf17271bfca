package sqlite

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/durability"
)

const (
	// longestLockout is how long another connection may keep the write lock from a store that counts as healthy.
	longestLockout = 5 * time.Second
	// damageMemory is how long Ping reports corruption after a statement met it. Only a read of the whole file could rule it out.
	damageMemory = 30 * time.Second
)

// troubles are the latest failures of the store's own statements, which Ping looks into.
type troubles struct {
	outage, damage atomic.Pointer[trouble]
}

type trouble struct {
	err error
	at  time.Time
}

// note returns err.
func (t *troubles) note(err error) error {
	switch kindOf(err) {
	case outage:
		t.outage.Store(&trouble{err, time.Now()})
	case damage:
		t.damage.Store(&trouble{err, time.Now()})
	case passing, badStatement:
	}
	return err
}

// Ping reports whether the store can do its work. While all is well it only
// reads. After a write has failed, it tries one of its own until that succeeds.
//
// The error wraps durability.ErrUnavailable if the file can be read but not
// written: it is read-only, full or corrupt, or another connection has kept the
// write lock from this store for 5 seconds.
func (s *Store) Ping(ctx context.Context) error {
	err := s.reader.row(ctx, `SELECT count(*) FROM sqlite_schema`, nil, new(int))
	if err != nil {
		return err
	}
	err = s.writer.check(ctx)
	if err != nil {
		return fmt.Errorf("%w: %q cannot be written: %w", durability.ErrUnavailable, s.options.Path, err)
	}
	return nil
}

func (w *writer) check(ctx context.Context) error {
	if met := w.troubles.damage.Load(); met != nil && time.Since(met.at) < damageMemory {
		return met.err
	}
	if w.stalls.lockedOutFor() >= longestLockout {
		err := w.tryWrite(ctx, func(session) error { return nil })
		if errors.Is(err, errLocked) {
			return fmt.Errorf("%w, and has for %s: look for a process that is stopped or stuck",
				errLocked, w.stalls.lockedOutFor().Round(time.Second))
		}
	}
	met := w.troubles.outage.Load()
	if met == nil {
		return nil
	}
	err := w.write(ctx, func(s session) error {
		// It needs new pages, as real work does, and leaves nothing behind.
		_, err := s.tx.ExecContext(context.WithoutCancel(ctx), `
			CREATE TABLE gulo_probe (filler BLOB);
			INSERT INTO gulo_probe VALUES (randomblob(65536));
			DROP TABLE gulo_probe`)
		return err
	})
	if err == nil {
		w.troubles.outage.CompareAndSwap(met, nil)
	}
	return err
}
