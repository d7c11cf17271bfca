package work

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gulobus/gulo/durability"
)

// transaction is a database transaction, which a run shares with the runs nested in it.
type transaction struct {
	tx durability.Tx
	// waitedFor is how long it took to get a connection, or the write lock.
	waitedFor time.Duration

	// calling is held during each of the bus's own calls to tx, which is not safe for concurrent use.
	calling sync.Mutex

	// mu guards the rest. It is never held during a call to the store.
	mu    sync.Mutex
	ended bool
	// broken says why the transaction must not commit.
	broken error
	// savepoints are the nested runs' parts that are open, outermost first.
	savepoints []*part
}

// part is one run's share of a transaction: the whole for the root, and a savepoint for a nested run.
type part struct {
	transaction *transaction
	// turn is full while a run nested in this one has a savepoint, since savepoints cannot interleave.
	turn chan struct{}
	// mixed says that an outer run has written within this savepoint. The transaction's mu guards it.
	mixed bool
}

func newPart(t *transaction) *part { return &part{transaction: t, turn: make(chan struct{}, 1)} }

var errTransactionEnded = errors.New("the handler's transaction has ended")

// use makes a call to the store's transaction, unless that has ended.
func (t *transaction) use(call func(durability.Tx) error) error {
	t.calling.Lock()
	defer t.calling.Unlock()
	if t.open() == nil {
		return errTransactionEnded
	}
	return call(t.tx)
}

// open returns nil once the transaction has ended.
func (t *transaction) open() durability.Tx {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return nil
	}
	return t.tx
}

// end hands the store's transaction to the caller, who must commit it or roll it
// back, along with any reason not to commit. Later callers get nil.
func (t *transaction) end() (tx durability.Tx, broken error) {
	t.calling.Lock()
	defer t.calling.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return nil, errTransactionEnded
	}
	t.ended = true
	return t.tx, t.broken
}

func (t *transaction) breakFor(why error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.broken == nil {
		t.broken = why
	}
}

func (t *transaction) push(savepoint *part) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.savepoints = append(t.savepoints, savepoint)
}

// pop forgets a savepoint, and reports whether it held an outer run's writes.
func (t *transaction) pop(savepoint *part) (mixed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.savepoints = slices.DeleteFunc(t.savepoints, func(other *part) bool { return other == savepoint })
	return savepoint.mixed
}

// noteStatement records that a statement of writer's falls within every savepoint that is open inside it.
func (t *transaction) noteStatement(writer *part) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, inner := range t.savepoints[slices.Index(t.savepoints, writer)+1:] {
		inner.mixed = true
	}
}
