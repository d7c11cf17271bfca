package shop

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"slices"
	"syscall"
	"time"

	"gorm.io/gorm"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/test/chaos/ledger"
)

// Pace says when an instance's handlers end, once they have written.
type Pace int

const (
	// Prompt handlers end as their orders say.
	Prompt Pace = iota
	// Slow handlers end a second after SIGTERM, or fail when their context ends.
	Slow
	// Deaf handlers ignore their context. SIGUSR1 makes one succeed, and SIGUSR2 makes one fail.
	Deaf
)

// An instance prints these before an order's key, when a Slow or Deaf handler
// has written and when a poisoned one is about to kill it.
const (
	HoldingLine  = "holding "
	CrashingLine = "crashing on "
)

var errFickle = message.Errorf(message.Aborted, "the handler chose to fail")

type shop struct {
	Config
	bus   *bus.Bus
	store *postgres.Store
	// db is the application's own way to the database, beside the store's pool.
	db       *sql.DB
	gorm     *gorm.DB
	stopping <-chan struct{}
	verdicts <-chan os.Signal
}

func (s *shop) handlers() handlers.Set {
	inTransaction, withGORM, deferred := s.writeInTransaction, s.writeWithGORM, s.writeDeferred
	if s.Unsealed {
		inTransaction, withGORM, deferred = s.writeOutside, s.writeOutside, s.writeOutside
	}
	replaying := handlers.Dedup(dedup.Idempotent(dedup.RejectChangedPayload()))
	return append(slices.Concat(s.handlersOfBuild(), s.flowHandlers(), s.brokerHandlers()),
		taking[Replayed](s, inTransaction, s.sealed(replaying)...),
		taking[Refused](s, inTransaction, s.sealed(handlers.Dedup(dedup.Deduplicated()))...),
		taking[AtEdge](s, inTransaction, s.sealed(handlers.Dedup(dedup.Off()))...),
		taking[ByGORM](s, withGORM, s.sealed(replaying)...),
		taking[Deferring](s, deferred, s.sealed(replaying)...),
		taking[Unrepeatable](s, s.writeOutside, handlers.Dedup(dedup.Idempotent(dedup.AtMostOnce()))),
		handlers.Command(s.followDeferring, handlers.Transactional(), handlers.Queue(s.Build.queue())),
	)
}

func (s *shop) sealed(policy handlers.Option) []handlers.Option {
	if s.Unsealed {
		return []handlers.Option{policy}
	}
	return []handlers.Option{policy, handlers.Transactional()}
}

// A writer records an effect in one of the ways that applications have.
type writer func(context.Context, ledger.Effect) error

func taking[M Orderly](s *shop, write writer, options ...handlers.Option) handlers.Handler {
	return handlers.Request(func(ctx context.Context, order M) (Receipt, error) {
		receipt := newReceipt[M](s.Build)
		return receipt, s.take(ctx, Order(order), receipt, write)
	}, options...)
}

// newReceipt names the type and the build, so that a fault can find them on the wire or in the books.
func newReceipt[M Orderly](build Build) Receipt {
	return Receipt{ID: M{}.MessageName() + "/" + string(build) + "/" + rand.Text()}
}

func (s *shop) take(ctx context.Context, order Order, receipt Receipt, write writer, options ...bus.SendOption) error {
	effect := ledger.Effect{Key: order.Key, Receipt: receipt.ID}
	err := s.sendFollowUps(ctx, order, &effect, options)
	if err != nil {
		return err
	}
	err = write(ctx, effect)
	if err != nil {
		return err
	}
	return s.finish(ctx, order)
}

// sendFollowUps counts in effect what it sends.
func (s *shop) sendFollowUps(ctx context.Context, order Order, effect *ledger.Effect, options []bus.SendOption) error {
	if order.Sends == 0 {
		return nil
	}
	next := func() followUp {
		effect.Sent++
		return followUp{Cause: effect.Receipt, Number: effect.Sent - 1}
	}
	first := queued(next())
	first.Padding = make([]byte, order.Padding)
	commands := []message.Message{first}
	for range order.Sends - 1 {
		commands = append(commands, relayed(next()))
	}
	if s.Build == NewBuild {
		commands = append(commands, newQueued(next()), newRelayed(next()))
	}
	commands = append(commands, s.brokerCommands(next)...)
	for _, command := range commands {
		err := s.bus.Send(ctx, command, options...)
		if err != nil {
			return err
		}
	}
	if order.Dooms {
		err := s.bus.Send(ctx, doomed(next()), append(slices.Clip(options), bus.Unique(effect.Receipt))...)
		if err != nil {
			return err
		}
	}
	if s.Build == "" {
		return nil
	}
	event := announced(next())
	expectAudit(order, effect)
	return s.bus.Publish(ctx, event, options...)
}

func (s *shop) insertEffect() string {
	return `INSERT INTO ` + s.Schema + `.effects VALUES ($1, $2, $3, $4)`
}

func (s *shop) writeInTransaction(ctx context.Context, e ledger.Effect) error {
	tx, err := postgres.Tx(ctx)
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, s.insertEffect(), e.Key, e.Receipt, e.Sent, e.Optional)
	return err
}

func (s *shop) writeOutside(ctx context.Context, e ledger.Effect) error {
	_, err := s.db.ExecContext(ctx, s.insertEffect(), e.Key, e.Receipt, e.Sent, e.Optional)
	return err
}

// writeWithGORM opens a transaction as code that knows nothing of Gulo does, which GORM makes a savepoint.
func (s *shop) writeWithGORM(ctx context.Context, effect ledger.Effect) error {
	tx, err := postgres.SQLTx(ctx)
	if err != nil {
		return err
	}
	db := s.gorm.WithContext(ctx)
	db.Statement.ConnPool = tx
	return db.Transaction(func(db *gorm.DB) error { return db.Table(s.Schema + ".effects").Create(&effect).Error })
}

func (s *shop) finish(ctx context.Context, order Order) error {
	switch {
	case order.Poison:
		fmt.Println(CrashingLine + order.Key)
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // a process may always signal itself
		select {}
	case order.Fickle && mathrand.N(2) == 0:
		return errFickle
	case s.Pace == Deaf:
		fmt.Println(HoldingLine + order.Key)
		if <-s.verdicts == syscall.SIGUSR2 {
			return errFickle
		}
	case s.Pace == Slow:
		fmt.Println(HoldingLine + order.Key)
		select {
		case <-s.stopping:
			pause.For(ctx, time.Second)
		case <-ctx.Done():
		}
		return ctx.Err()
	default:
		time.Sleep(order.Linger)
	}
	return nil
}

// following is for a handler without a policy: the queue and the inbox alone must give a message one effect.
func following[M anyFollowUp](s *shop) func(context.Context, M) error {
	return func(ctx context.Context, msg M) error {
		return s.writeFollowUp(ctx, followUp(msg).Cause, followUp(msg).Number)
	}
}

func (s *shop) insertFollowUp() string {
	return `INSERT INTO ` + s.Schema + `.follow_ups VALUES ($1, $2)`
}

func (s *shop) writeFollowUp(ctx context.Context, cause string, number int) error {
	tx, err := postgres.Tx(ctx)
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, s.insertFollowUp(), cause, number)
	return err
}
