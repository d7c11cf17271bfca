package store

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"

	"github.com/gulobus/gulo/durability"
)

// Counters changes the application's data within a handler's transaction.
type Counters interface {
	// Add adds to a counter if the handler succeeds. It fails with sql.ErrTxDone once the handler has returned.
	Add(name string, amount int) error
}

// snippet:start tx

// Tx returns the transaction of the handler that ctx belongs to, and begins it on the first call.
func Tx(ctx context.Context) (Counters, error) {
	tx, err := durability.HandlerTx[*transaction](ctx)
	if err != nil {
		return nil, err
	}
	return tx, nil
}

// snippet:end

// transaction keeps its writes to itself until it commits.
type transaction struct {
	store *Store

	// mu guards against a goroutine that outlives its handler. It is taken before the store's.
	mu         sync.Mutex
	ended      bool
	additions  []addition
	canceled   []*entry
	savepoints []savepoint
}

type addition struct {
	counter string
	amount  int
}

// savepoint is how many writes of each kind came before it.
type savepoint struct{ additions, canceled int }

// Begin implements durability.Store. Transactions read nothing and additions commute, so every level is serializable.
func (s *Store) Begin(context.Context, sql.IsolationLevel) (durability.Tx, error) {
	return &transaction{store: s}, nil
}

// whileOpen runs step with the transaction and its store locked.
func (t *transaction) whileOpen(step func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return sql.ErrTxDone
	}
	t.store.mu.Lock()
	defer t.store.mu.Unlock()
	return step()
}

func (t *transaction) Add(name string, amount int) error {
	return t.whileOpen(func() error {
		t.additions = append(t.additions, addition{name, amount})
		return nil
	})
}

func (t *transaction) Cancel(_ context.Context, ticket string) (count int, err error) {
	err = t.whileOpen(func() error {
		for _, e := range t.store.cancelable(ticket) {
			e.canceling = true
			t.canceled = append(t.canceled, e)
			count++
		}
		return nil
	})
	return count, err
}

func (t *transaction) Savepoint(context.Context) error {
	return t.whileOpen(func() error {
		t.savepoints = append(t.savepoints, savepoint{len(t.additions), len(t.canceled)})
		return nil
	})
}

func (t *transaction) EndSavepoint(_ context.Context, keep bool) error {
	return t.whileOpen(func() error {
		last := len(t.savepoints) - 1
		if last < 0 {
			return errors.New("no savepoint is open")
		}
		if !keep {
			t.undoSince(t.savepoints[last])
		}
		t.savepoints = t.savepoints[:last]
		return nil
	})
}

func (t *transaction) undoSince(start savepoint) {
	for _, e := range t.canceled[start.canceled:] {
		e.canceling = false
	}
	t.additions, t.canceled = t.additions[:start.additions], t.canceled[:start.canceled]
}

func (t *transaction) Rollback(context.Context) error {
	return t.whileOpen(func() error {
		t.ended = true
		t.undoSince(savepoint{})
		return nil
	})
}

func (t *transaction) Commit(_ context.Context, seal durability.Seal) error {
	return t.whileOpen(func() error {
		t.ended = true
		err := t.store.applySeal(seal)
		if err != nil {
			t.undoSince(savepoint{})
			return err
		}
		t.store.remove(t.canceled...)
		for _, added := range t.additions {
			t.store.counters[added.counter] += added.amount
		}
		return nil
	})
}

// snippet:start seal

// applySeal applies all of a seal, or nothing if any of its tokens has lost its work.
func (s *Store) applySeal(seal durability.Seal) error {
	claims := slices.Concat(seal.Claims, seal.NestedClaims)
	for _, change := range claims {
		if !s.claims[change.ID].runsUnder(change.Token) {
			return durability.ErrFenced
		}
	}
	if seal.Delivery != nil {
		handled := s.entryOf(*seal.Delivery)
		if handled == nil {
			return durability.ErrFenced
		}
		s.remove(handled)
	}
	for _, change := range claims {
		s.claims[change.ID].settle(change.State, change.Reply)
	}
	s.enqueue(seal.Entries)
	return nil
}

// snippet:end
