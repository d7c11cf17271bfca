package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
)

const (
	sealClaim    = `SELECT {schema}.seal_claim($1, $2, $3, $4)`
	sealEnvelope = `SELECT {schema}.seal_envelope($1, $2)`

	// A claim leaves its table as JSON, which keeps whatever columns a later version adds.
	withdrawClaim = `DELETE FROM {schema}.claims AS c WHERE slot = $1 AND token = $2 AND state = 1 RETURNING to_jsonb(c)::text`
	restoreClaim  = `INSERT INTO {schema}.claims SELECT * FROM jsonb_populate_record(NULL::{schema}.claims, $1::text::jsonb)`
)

// commit sends the seal and the COMMIT together, so that the claim's row is
// locked only while the server works, whatever becomes of this process.
func (t *transaction) commit(ctx context.Context, seal durability.Seal) error {
	s := t.store
	var batch pgx.Batch
	if len(seal.Entries) > 0 {
		template, args := enqueueStatement(seal.Entries)
		batch.Queue(s.sql(template), args...)
	}
	firstFence := batch.Len()
	for _, change := range seal.NestedClaims {
		if err := t.bringIntoView(ctx, &batch, change); err != nil {
			return err
		}
	}
	for _, changes := range [...][]dedup.Change{seal.NestedClaims, seal.Claims} {
		for _, c := range changes {
			batch.Queue(s.sql(sealClaim), slotParam(c.ID), c.Token, int16(c.State), c.Reply)
		}
	}
	if d := seal.Delivery; d != nil {
		batch.Queue(s.sql(sealEnvelope), d.Sequence, d.Token)
	}
	lastFence := batch.Len() - 1
	batch.Queue(`COMMIT`)

	results := t.conn.SendBatch(ctx, &batch)
	for i := range batch.Len() {
		if _, err := results.Exec(); err != nil {
			_ = results.Close() // it repeats err
			if i >= firstFence && i <= lastFence && lostToAnother(err) {
				return durability.ErrFenced
			}
			return err
		}
	}
	return results.Close()
}

// lostToAnother reports whether a fence failed because its row had changed
// hands. The serializability check's own failures come with a hint to retry.
func lostToAnother(err error) bool {
	refusal := rejected(err)
	return refusal != nil && (refusal.Code == codeUniqueViolation || (refusal.Code == codeSerialization && refusal.Hint == ""))
}

// bringIntoView lets the transaction seal a claim that is newer than its
// snapshot. The claim is deleted outside it and inserted again within it, so the
// primary key fails the commit if another call takes the key in between.
func (t *transaction) bringIntoView(ctx context.Context, batch *pgx.Batch, c dedup.Change) error {
	s := t.store
	var visible bool
	err := t.conn.QueryRow(ctx, s.sql(`SELECT EXISTS (SELECT FROM {schema}.claims WHERE slot = $1 AND token = $2)`), slotParam(c.ID), c.Token).Scan(&visible)
	if visible || err != nil {
		return err
	}
	var row string
	outside := s.newRoundTrip(forEnvelopes)
	outside.add(withdrawClaim, slotParam(c.ID), c.Token).QueryRow(func(r pgx.Row) error {
		if err := r.Scan(&row); !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
		return nil
	})
	if err := outside.commit(ctx); err != nil {
		return err
	}
	if row == "" {
		return durability.ErrFenced
	}
	batch.Queue(s.sql(restoreClaim), row)
	return nil
}
