package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
)

const (
	sealClaim    = `SELECT {schema}.seal_claim($1, $2, $3, $4)`
	sealEnvelope = `SELECT {schema}.seal_envelope($1, $2)`
	sealBatch    = `SELECT count({schema}.seal_envelope(sequence, token)) FROM unnest($1::int8[], $2::int8[]) AS asked (sequence, token)`

	claimIsVisible = `SELECT EXISTS (SELECT FROM {schema}.claims WHERE slot = $1 AND token = $2)`

	// A claim leaves its table as JSON, which keeps whatever columns a later version adds.
	withdrawClaim = `DELETE FROM {schema}.claims AS c WHERE slot = $1 AND token = $2 AND state = 1 RETURNING to_jsonb(c)::text`
	restoreClaim  = `INSERT INTO {schema}.claims SELECT * FROM jsonb_populate_record(NULL::{schema}.claims, $1::text::jsonb)`
)

var _ durability.SealCommitter = (*Store)(nil)

// CommitSeal implements durability.SealCommitter, in one round trip on the store's own connections.
func (s *Store) CommitSeal(ctx context.Context, seal durability.Seal) error {
	conn, err := s.own.Acquire(ctx)
	if err != nil {
		return notCommitted(fmt.Errorf("%w: %w", durability.ErrUnavailable, err))
	}
	defer conn.Release()
	trip := s.newRoundTrip(forEnvelopes)
	s.queueSends(&trip.batch, seal)
	s.queueFences(&trip.batch, seal)
	err = trip.commitOn(ctx, conn.Conn())
	if err != nil {
		return notCommittedIfRefused(commitError(err))
	}
	s.announcer.announceEntries(seal.Entries)
	return nil
}

func (s *Store) queueSends(batch *pgx.Batch, seal durability.Seal) {
	if len(seal.Entries) > 0 {
		template, args := enqueueStatement(s.storable.entries(seal.Entries))
		batch.Queue(s.sql(template), args...)
	}
}

// queueFences adds the statements that fail unless the seal's tokens still own their rows.
func (s *Store) queueFences(batch *pgx.Batch, seal durability.Seal) {
	for _, changes := range [...][]dedup.Change{seal.NestedClaims, seal.Claims} {
		for _, c := range changes {
			batch.Queue(s.sql(sealClaim), slotParam(c.ID), c.Token, int16(c.State), c.Reply)
		}
	}
	if d := seal.Delivery; d != nil {
		batch.Queue(s.sql(sealEnvelope), d.Sequence, d.Token)
	}
	if more := seal.MoreDeliveries; len(more) > 0 {
		batch.Queue(s.sql(sealBatch),
			column(more, func(r *durability.Receipt) int64 { return r.Sequence }),
			column(more, func(r *durability.Receipt) int64 { return r.Token }))
	}
}

// SealsBatches implements durability.BatchSealer.
func (*Store) SealsBatches() {}

// commit sends the seal and the COMMIT together, so that the claim's row is
// locked only while the server works, whatever becomes of this process.
func (t *transaction) commit(ctx context.Context, seal durability.Seal) error {
	var batch pgx.Batch
	if !t.begun {
		batch.Queue(beginReadCommitted) // the handler has read nothing, so its level makes no difference
	}
	conn, serverAt := t.conn.Conn().PgConn(), -1
	_ = takeWarning(conn) // it is about an earlier transaction
	if !hearsWarnings(conn) {
		serverAt = batch.Len()
		batch.Queue(selectServerWithStandby)
	}
	t.store.queueSends(&batch, seal)
	firstFence := batch.Len()
	for _, change := range seal.NestedClaims {
		err := t.bringIntoView(ctx, &batch, change)
		if err != nil {
			return err
		}
	}
	t.store.queueFences(&batch, seal)
	lastFence := batch.Len() - 1
	batch.Queue(`COMMIT`)

	results := t.conn.SendBatch(ctx, &batch)
	var server string
	for i := range batch.Len() {
		var err error
		if i == serverAt {
			err = results.QueryRow().Scan(&server)
		} else {
			_, err = results.Exec()
		}
		if err == nil {
			continue
		}
		_ = results.Close() // it repeats err
		if i >= firstFence && i <= lastFence && lostToAnother(err) {
			return durability.ErrFenced
		}
		return err
	}
	err := results.Close()
	if err != nil {
		return err
	}
	return t.store.confirmCommit(ctx, conn, server)
}

// lostToAnother reports whether a fence failed because its row had changed hands.
func lostToAnother(err error) bool {
	refusal := rejected(err)
	return refusal != nil && changedHands(refusal.Code, refusal.Hint)
}

// changedHands relies on the serializability check's own failures coming with a hint to retry.
func changedHands(code, hint string) bool {
	return code == codeUniqueViolation || (code == codeSerialization && hint == "")
}

// bringIntoView lets the transaction seal a claim that is newer than its
// snapshot. The claim is deleted outside it and inserted again within it, so the
// primary key fails the commit if another call takes the key in between.
func (t *transaction) bringIntoView(ctx context.Context, batch *pgx.Batch, c dedup.Change) error {
	if !t.begun {
		return nil
	}
	s := t.store
	var visible bool
	err := t.conn.QueryRow(ctx, s.sql(claimIsVisible), plannedAnew, slotParam(c.ID), c.Token).Scan(&visible)
	if visible || err != nil {
		return err
	}
	var row string
	outside := s.newRoundTrip(forEnvelopes)
	outside.add(withdrawClaim, slotParam(c.ID), c.Token).QueryRow(func(r pgx.Row) error {
		err := r.Scan(&row)
		if !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
		return nil
	})
	err = outside.commit(ctx)
	if err != nil {
		return err
	}
	if row == "" {
		return durability.ErrFenced
	}
	batch.Queue(s.sql(restoreClaim), row)
	return nil
}
