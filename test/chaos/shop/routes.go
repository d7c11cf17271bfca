package shop

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/test/chaos/ledger"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

// serveSealingRoute is code that exists: it has no bus handler, and owns its transaction.
func (s *shop) serveSealingRoute(w http.ResponseWriter, r *http.Request) {
	var order Order
	receipt := newReceipt[ByRoute](s.Build)
	err := json.NewDecoder(r.Body).Decode(&order)
	if err == nil {
		err = s.takeAndSeal(r.Context(), order, receipt)
	}
	if err != nil {
		httpdedup.Fail(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(receipt) // the client retries
}

func (s *shop) takeAndSeal(ctx context.Context, order Order, receipt Receipt) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	write := func(ctx context.Context, e ledger.Effect) error {
		_, err := tx.ExecContext(ctx, s.insertEffect(), e.Key, e.Receipt, e.Sent, e.Optional)
		return err
	}
	// It lingers after its seal and not before, so that faults find it with the claim's row locked.
	linger := min(order.Linger, s.Lease/2)
	order.Linger = 0
	err = s.take(ctx, order, receipt, write, bus.Through(s.store.SQLOutbox(tx)))
	if err != nil {
		return err
	}
	err = s.store.SQLSeal(ctx, tx)
	if err != nil {
		return err
	}
	time.Sleep(linger)
	return tx.Commit()
}

// HoldPoolPath answers once it has every connection of the handlers' pool, and keeps them until the client hangs up.
const HoldPoolPath = "/hold-pool"

func (s *shop) holdPool(w http.ResponseWriter, r *http.Request) {
	ctx, pool := r.Context(), s.store.Pool()
	for left := pool.Stat().MaxConns(); left > 0; {
		conn, err := pool.Acquire(ctx)
		if err == nil {
			defer conn.Release()
			left--
		} else if !pause.For(ctx, 50*time.Millisecond) {
			return
		}
	}
	err := http.NewResponseController(w).Flush()
	if err == nil {
		<-ctx.Done()
	}
}
