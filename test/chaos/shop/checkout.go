package shop

import (
	"context"
	"errors"
	"hash/crc32"
	mathrand "math/rand/v2"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/saga"
	"github.com/gulobus/gulo/test/chaos/ledger"
)

// A checkout's messages all name its order, which is the key.
type (
	ofOrder struct{ Order string }

	placed   ofOrder
	remarked ofOrder
	reserved ofOrder
	paid     ofOrder
	overdue  ofOrder

	reserve ofOrder
	release ofOrder
	charge  ofOrder
	refund  ofOrder
	ship    ofOrder
	// Only [NewBuild] knows this undo.
	newUnwrap ofOrder
)

func (placed) MessageName() string    { return "placed" }
func (remarked) MessageName() string  { return "remarked" }
func (reserved) MessageName() string  { return "reserved" }
func (paid) MessageName() string      { return "paid" }
func (overdue) MessageName() string   { return "overdue" }
func (reserve) MessageName() string   { return ReserveHandler }
func (release) MessageName() string   { return "release" }
func (charge) MessageName() string    { return "charge" }
func (refund) MessageName() string    { return "refund" }
func (ship) MessageName() string      { return "ship" }
func (newUnwrap) MessageName() string { return "new_unwrap" }

// ReserveHandler is the one whose dead letters are part of the plan: the saga takes them over.
const ReserveHandler = "reserve"

func orderOf[M ~struct{ Order string }](msg M) string { return ofOrder(msg).Order }

// A fate is what becomes of an order if no fault holds it up.
type fate uint32

const (
	soldOut fate = iota
	neverPaid
	paidLate
	// hurried has a deadline that comes while its reservation is being retried.
	hurried
	// Every other value is an order that is paid at once.
	fates = 10
)

func fateOf(order string) fate { return fate(crc32.ChecksumIEEE([]byte(order)) % fates) }

func (f fate) deadline() time.Duration {
	switch f {
	case hurried:
		return 20 * time.Millisecond
	case neverPaid, paidLate:
		return time.Second
	}
	return 10 * time.Second
}

// The two builds' states. The old one must carry the new one's member through its steps.
type (
	oldCheckout struct{ Remarks int }
	newCheckout struct {
		Remarks int
		Wrapped bool
	}
)

func (s *shop) checkoutHandlers() handlers.Set {
	inTransaction := handlers.Transactional()
	set := handlers.Set{
		taking[Checkout](s, s.beginCheckout, inTransaction, handlers.Dedup(dedup.Idempotent())),
		handlers.Command(s.reserve, inTransaction), handlers.Command(s.release, inTransaction), handlers.Command(s.charge, inTransaction),
		handlers.Command(moving[refund](s, ledger.Refunded), inTransaction), handlers.Command(moving[ship](s, ledger.Shipped), inTransaction),
	}
	if s.Build != NewBuild {
		return append(set, checkoutSaga(s, func(state *oldCheckout) *int { return &state.Remarks }, nil)...)
	}
	wrap := func(ctx context.Context, order *saga.Instance[newCheckout]) error {
		order.State.Wrapped = true
		order.Undo(newUnwrap{order.ID})
		return s.move(ctx, order.ID, ledger.Wrapped)
	}
	return append(append(set, handlers.Command(moving[newUnwrap](s, ledger.Unwrapped), inTransaction)),
		checkoutSaga(s, func(state *newCheckout) *int { return &state.Remarks }, wrap)...)
}

// beginCheckout publishes remarks on either side of the start, so that some are parked and all compete for the turn.
func (s *shop) beginCheckout(ctx context.Context, effect ledger.Effect) error {
	order := effect.Key
	return errors.Join(s.writeInTransaction(ctx, effect), s.move(ctx, order, ledger.Ordered),
		s.bus.Publish(ctx, remarked{order}), s.bus.Publish(ctx, placed{order}), s.bus.Publish(ctx, remarked{order}))
}

func checkoutSaga[S any](s *shop, remarks func(*S) *int, wrap func(context.Context, *saga.Instance[S]) error) handlers.Set {
	start := func(ctx context.Context, order *saga.Instance[S], _ placed) error {
		order.Undo(release{order.ID})
		order.After(fateOf(order.ID).deadline(), overdue{order.ID})
		err := s.bus.Send(ctx, reserve{order.ID})
		if err == nil && wrap != nil {
			err = wrap(ctx, order)
		}
		return errors.Join(err, failOneIn(20))
	}
	count := func(_ context.Context, order *saga.Instance[S], _ remarked) error {
		*remarks(&order.State)++
		return failOneIn(20)
	}
	return saga.New[S]("checkout",
		saga.Start(orderOf[placed], start),
		saga.On(orderOf[remarked], count), saga.Late(orderOf[remarked], count),
		saga.On(orderOf[reserved], func(ctx context.Context, order *saga.Instance[S], _ reserved) error {
			return s.bus.Send(ctx, charge{order.ID})
		}),
		saga.On(orderOf[paid], func(ctx context.Context, order *saga.Instance[S], _ paid) error {
			order.Finish()
			return s.bus.Send(ctx, ship{order.ID})
		}),
		saga.Late(orderOf[paid], func(ctx context.Context, order *saga.Instance[S], _ paid) error {
			return s.bus.Send(ctx, refund{order.ID})
		}),
		saga.Timer(aborting[S, overdue]), saga.OnDead(aborting[S, reserve]),
	).Handlers()
}

func aborting[S, M any](_ context.Context, order *saga.Instance[S], _ M) error {
	order.Abort("as planned")
	return nil
}

func failOneIn(runs int) error {
	if mathrand.N(runs) == 0 {
		return errFickle
	}
	return nil
}

func (s *shop) reserve(ctx context.Context, cmd reserve) error {
	switch fateOf(cmd.Order) {
	case soldOut:
		return handlers.Permanent(errors.New("sold out"))
	case hurried:
		if handlers.Attempt(ctx) <= 2 {
			return errFickle
		}
	}
	return errors.Join(s.move(ctx, cmd.Order, ledger.Reserved), s.bus.Publish(ctx, reserved(cmd)))
}

// release gives back only what is reserved, so one that overtook its reservation would leave the stock short.
func (s *shop) release(ctx context.Context, cmd release) error {
	moves := s.Schema + ".moves"
	return postgres.Defer(ctx, `INSERT INTO `+moves+` SELECT key, $2::text FROM `+moves+` WHERE key = $1 AND move = $3`,
		cmd.Order, string(ledger.Released), string(ledger.Reserved))
}

func (s *shop) charge(ctx context.Context, cmd charge) error {
	var takes time.Duration
	switch fate := fateOf(cmd.Order); fate {
	case neverPaid:
		return nil
	case paidLate:
		takes = fate.deadline()/2 + mathrand.N(fate.deadline())
	}
	return errors.Join(s.move(ctx, cmd.Order, ledger.Charged), s.bus.Publish(ctx, paid(cmd), bus.Delay(takes)))
}

func moving[M ~struct{ Order string }](s *shop, move ledger.Move) func(context.Context, M) error {
	return func(ctx context.Context, msg M) error { return s.move(ctx, orderOf(msg), move) }
}

// move writes in either of the ways that a transactional handler or a step has.
func (s *shop) move(ctx context.Context, order string, move ledger.Move) error {
	insert := `INSERT INTO ` + s.Schema + `.moves VALUES ($1, $2)`
	if mathrand.N(2) == 0 {
		return postgres.Defer(ctx, insert, order, string(move))
	}
	tx, err := postgres.Tx(ctx)
	if err == nil {
		_, err = tx.Exec(ctx, insert, order, string(move))
	}
	return err
}
