package storetest

import (
	"context"
	"database/sql"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
)

var transactionTests = map[string]func(queueSuite){
	"a seal commits sends, delivery and claims together":    queueSuite.sealCommits,
	"a seal with any lost token commits nothing":            queueSuite.sealIsFenced,
	"renewals do not fail a seal at any isolation level":    queueSuite.sealAfterRenewals,
	"savepoints and rollbacks undo a transaction's cancels": queueSuite.savepoints,
}

func (s queueSuite) begin() durability.Tx { return s.beginAt(sql.LevelDefault) }

func (s queueSuite) beginAt(level sql.IsolationLevel) durability.Tx {
	s.Helper()
	tx := must(s.store.Begin(s.Context(), level))(s)
	s.Cleanup(func() { _ = tx.Rollback(context.Background()) }) // in case the test failed with it open
	must(tx.Cancel(s.Context(), "none"))(s)                     // takes the snapshot
	return tx
}

// sealOf returns a seal of a new delivery and two new claims.
func (s queueSuite) sealOf(id string) (seal durability.Seal, own, nested dedup.Change) {
	s.enqueue(entryOf(id))
	d := s.fetchOnly(id)[0]
	own, nested = newClaim(id), newClaim(id)
	s.claims.expect(dedup.Applied, own, nested)
	return durability.Seal{
		Entries: []durability.Entry{entryOf("sent by " + id)}, Delivery: &d.Receipt,
		Claims: []dedup.Change{settlement(own, dedup.StateReplied, []byte("reply"))}, NestedClaims: []dedup.Change{completion(nested)},
	}, own, nested
}

func (s queueSuite) commitInTransaction(seal durability.Seal) error {
	return s.begin().Commit(s.Context(), seal)
}

func (s queueSuite) sealCommits()  { s.proveSealCommits(s.commitInTransaction) }
func (s queueSuite) sealIsFenced() { s.proveSealIsFenced(s.commitInTransaction) }

func (s queueSuite) proveSealCommits(commit func(durability.Seal) error) {
	seal, own, nested := s.sealOf("1")
	require.NoError(s, commit(seal))
	s.fetchOnly("sent by 1")
	assert.Equal(s, "reply", string(s.claims.refusal(own).Reply))
	assert.Equal(s, dedup.StateDone, s.claims.refusal(nested).State)
	assert.False(s, s.renew(durability.Delivery{Receipt: *seal.Delivery}))
	s.claims.expect(dedup.Refused, release(own))

	for _, again := range []durability.Seal{{Claims: seal.Claims}, {NestedClaims: seal.NestedClaims}, {Delivery: seal.Delivery}} {
		assert.ErrorIs(s, commit(again), durability.ErrFenced)
	}
}

func (s queueSuite) proveSealIsFenced(commit func(durability.Seal) error) {
	for lost := range 3 {
		seal, own, nested := s.sealOf("1")
		switch lost {
		case 0:
			s.claims.expect(dedup.Applied, release(own), rival(own))
		case 1:
			s.claims.expect(dedup.Applied, release(nested), rival(nested))
		case 2:
			seal.Delivery.Token++
		}
		require.ErrorIs(s, commit(seal), durability.ErrFenced)
		s.fetchOnly()
		assert.Equal(s, dedup.StateRunning, s.claims.refusal(own).State)
		assert.Equal(s, dedup.StateRunning, s.claims.refusal(nested).State)
		assert.Equal(s, lost != 2, s.renew(durability.Delivery{Receipt: *seal.Delivery}))
	}
}

func (s queueSuite) sealAfterRenewals() {
	for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
		seal, own, _ := s.sealOf("1")
		tx := s.beginAt(level)
		s.claims.expect(dedup.Applied, renewal(own))
		require.True(s, s.renew(durability.Delivery{Receipt: *seal.Delivery}))
		require.NoError(s, tx.Commit(s.Context(), seal), "at %s", level)
		s.fetchOnly("sent by 1")
	}
}

func (s queueSuite) savepoints() {
	ctx := s.Context()
	for _, id := range []string{"kept", "undone", "rolled back"} {
		e := entryOf(id)
		e.Ticket = id
		s.enqueue(e)
	}
	tx := s.begin()
	for _, ticket := range []string{"kept", "undone"} {
		require.NoError(s, tx.Savepoint(ctx))
		assert.Equal(s, 1, must(tx.Cancel(ctx, ticket))(s))
	}
	require.NoError(s, tx.EndSavepoint(ctx, false))
	require.NoError(s, tx.EndSavepoint(ctx, true))
	require.NoError(s, tx.Commit(ctx, durability.Seal{}))

	tx = s.begin()
	assert.Equal(s, 1, must(tx.Cancel(ctx, "rolled back"))(s))
	require.NoError(s, tx.Rollback(ctx))
	s.fetchOnly("undone", "rolled back")
}
