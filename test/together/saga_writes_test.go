package together

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/saga"
)

// opened starts a ledger, and entered adds to it.
type (
	opened  struct{ Ledger string }
	entered struct {
		Ledger, Name string
		// Row is what the step writes last, and Decline makes it fail after that.
		Row     string
		Decline bool
	}
)

func (opened) MessageName() string  { return "ledger.opened" }
func (entered) MessageName() string { return "ledger.entered" }

// ledger is a saga's state.
type ledger struct{ Names []string }

type effect struct{ Name string }

type writer func(ctx context.Context, name string) error

// ledgerSaga's step changes the state, sends a job, and writes two rows.
func ledgerSaga(b *bus.Bus, first, last writer, options ...handlers.Option) *saga.Saga[ledger] {
	enter := func(ctx context.Context, l *saga.Instance[ledger], e entered) error {
		l.State.Names = append(l.State.Names, e.Name)
		err := errors.Join(b.Send(ctx, job{Name: "sent " + e.Name}), first(ctx, "first "+e.Name), last(ctx, e.Row))
		if e.Decline {
			return errors.Join(err, errDeclined)
		}
		return err
	}
	return saga.New[ledger]("ledger",
		saga.Start(func(o opened) string { return o.Ledger }, func(context.Context, *saga.Instance[ledger], opened) error { return nil }, saga.AsCommand()),
		saga.On(func(e entered) string { return e.Ledger }, enter, append(options, saga.AsCommand())...),
	)
}

func deferring(ctx context.Context, name string) error {
	return postgres.Defer(ctx, insertEffect, name)
}

func throughGORM(s *site) writer {
	db, err := gorm.Open(gormpostgres.New(gormpostgres.Config{Conn: s.db}), &gorm.Config{Logger: logger.Discard})
	require.NoError(s.t, err)
	return func(ctx context.Context, name string) error {
		tx, err := postgres.SQLTx(ctx)
		if err != nil {
			return err
		}
		inStep := db.WithContext(ctx)
		inStep.Statement.ConnPool = tx
		return inStep.Transaction(func(tx *gorm.DB) error { return tx.Create(&effect{name}).Error })
	}
}

// A queued step holds its turn by its lease and may commit in a group, while an invoked one locks its instance's row.
func TestAStepsStateRowsAndSendsCommitTogetherOrNotAtAll(t *testing.T) {
	t.Parallel()
	for name, writers := range map[string]func(*site) (first, last writer){
		"Defer":            func(*site) (writer, writer) { return deferring, deferring },
		"GORM":             func(s *site) (writer, writer) { return throughGORM(s), throughGORM(s) },
		"GORM, then Defer": func(s *site) (writer, writer) { return throughGORM(s), deferring },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := postgresSite(t)
			first, last := writers(s)
			var books *saga.Saga[ledger]
			var buses [2]*bus.Bus
			for i := range buses {
				buses[i] = s.instance(bus.Options{})
				books = ledgerSaga(buses[i], first, last)
				s.start(buses[i], append(books.Handlers(), handlers.Command(s.writeJob, handlers.Transactional()))...)
			}

			ledgers := testbus.Numbered("ledger", 4)
			var effects []string
			var callers sync.WaitGroup
			for i, id := range ledgers {
				b, other := buses[i%2], buses[1-i%2]
				require.NoError(t, b.Execute(t.Context(), opened{id}))
				for _, name := range []string{id + " queued", id + " invoked"} {
					effects = append(effects, "sent "+name, "first "+name, name)
				}
				broken, declined := entered{Ledger: id, Name: "broken", Row: poison}, entered{Ledger: id, Name: "declined", Row: "declined", Decline: true}
				for _, e := range []entered{broken, {Ledger: id, Name: id + " queued", Row: id + " queued"}, declined} {
					callers.Go(func() { assert.NoError(t, b.Send(t.Context(), e)) })
				}
				callers.Go(func() {
					assert.ErrorContains(t, other.Execute(t.Context(), broken), "effects_name_check")
					assert.ErrorIs(t, other.Execute(t.Context(), declined), errDeclined)
					assert.NoError(t, other.Execute(t.Context(), entered{Ledger: id, Name: id + " invoked", Row: id + " invoked"}))
				})
			}
			callers.Wait()

			s.settlesOn(effects...)
			for _, letter := range testbus.DeadLetters(t, s.store, 2*len(ledgers)) {
				assert.Regexp(t, "effects_name_check|declined", letter.Error)
				assert.Equal(t, 2, letter.Attempts)
			}
			for _, id := range ledgers {
				found, err := books.Load(t.Context(), buses[0], id)
				require.NoError(t, err)
				assert.ElementsMatch(t, []string{id + " queued", id + " invoked"}, found.State.Names)
				assert.True(t, found.Stuck)
			}
		})
	}
}
