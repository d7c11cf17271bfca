package shop

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/message"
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
	bus      *bus.Bus
	pool     *pgxpool.Pool
	stopping <-chan struct{}
	verdicts <-chan os.Signal
}

func (s *shop) handlers() handlers.Set {
	return handlers.Set{
		taking[Replayed](s, dedup.Idempotent(dedup.RejectChangedPayload()), !s.Unsealed),
		taking[Refused](s, dedup.Deduplicated(), !s.Unsealed),
		taking[AtEdge](s, dedup.Off(), !s.Unsealed),
		taking[Unrepeatable](s, dedup.Idempotent(dedup.AtMostOnce()), false),
		following[queued](s),
		following[relayed](s),
	}
}

func taking[M Orderly](s *shop, policy dedup.Policy, transactional bool) handlers.Handler {
	options := []handlers.Option{handlers.Dedup(policy)}
	if transactional {
		options = append(options, handlers.Transactional())
	}
	return handlers.Request(func(ctx context.Context, order M) (Receipt, error) {
		receipt := Receipt{ID: rand.Text()}
		return receipt, s.take(ctx, Order(order), receipt.ID, transactional)
	}, options...)
}

func (s *shop) take(ctx context.Context, order Order, receipt string, transactional bool) error {
	exec := s.pool.Exec
	if transactional {
		tx, err := postgres.Tx(ctx)
		if err != nil {
			return err
		}
		exec = tx.Exec
	}
	if _, err := exec(ctx, `INSERT INTO `+s.Schema+`.effects VALUES ($1, $2, $3)`, order.Key, receipt, order.Sends); err != nil {
		return err
	}
	for number := range order.Sends {
		var next message.Message = relayed{receipt, number}
		if number == 0 {
			next = queued{receipt, number}
		}
		if err := s.bus.Send(ctx, next); err != nil {
			return err
		}
	}
	return s.finish(ctx, order)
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

// following has no policy: the queue and the inbox alone must give a message one effect.
func following[M queued | relayed](s *shop) handlers.Handler {
	return handlers.Command(func(ctx context.Context, msg M) error {
		tx, err := postgres.Tx(ctx)
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `INSERT INTO `+s.Schema+`.follow_ups VALUES ($1, $2)`, followUp(msg).Cause, followUp(msg).Number)
		return err
	}, handlers.Transactional())
}
