package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/gulobus/gulo/dedup"
)

// WriteClaims implements dedup.Store. A repeat is answered by a read. The other
// changes share one transaction, and are Busy if the write lock stays taken for 50 ms.
// So are the claims that come after 16 MiB of stored replies have been read.
func (s *Store) WriteClaims(ctx context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	if t := s.transactionIn(ctx); t != nil {
		answers, err := t.writeClaims(ctx, changes)
		if !errors.Is(err, sql.ErrTxDone) {
			return answers, err
		}
	}

	answers := make([]dedup.Answer, len(changes))
	var unanswered []int
	replyBytes := 0
	for i, change := range changes {
		if change.Action == dedup.ActionClaim && replyBytes >= replyBudget {
			answers[i].Verdict = dedup.Busy
			continue
		}
		answer, err := s.answerWithoutLock(ctx, change)
		if err != nil {
			return nil, s.writer.troubles.note(err)
		}
		answers[i] = answer
		replyBytes += len(answer.Record.Reply)
		if answer.Verdict == dedup.Busy {
			unanswered = append(unanswered, i)
		}
	}
	if len(unanswered) == 0 {
		return answers, nil
	}

	err := s.writer.tryWrite(ctx, func(w session) (err error) {
		for _, i := range unanswered {
			answers[i], err = s.answerWithLock(ctx, w, changes[i], answers[i])
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil && !errors.Is(err, errLocked) {
		return nil, err
	}
	return answers, nil
}

// answerWithLock applies a change to which a read answered busy. That answer
// stands if the change would take over a claim whose lease ended in a stall.
func (s *Store) answerWithLock(ctx context.Context, w session, change dedup.Change, busy dedup.Answer) (dedup.Answer, error) {
	if busy.Record.State != dedup.StateRunning {
		return w.applyChange(ctx, change)
	}
	stored, err := w.readClaim(ctx, change.ID)
	if err != nil {
		return busy, err
	}
	lapsedInStall := stored.expiresAt > s.writer.stalls.lapsedBy() && stored.expiresAt <= now()
	if stored.State == dedup.StateRunning && lapsedInStall && !stored.hasToken(change.Token) {
		return busy, nil
	}
	return w.applyChange(ctx, change)
}

// answerWithoutLock answers Busy if the change needs the write lock.
func (s *Store) answerWithoutLock(ctx context.Context, change dedup.Change) (dedup.Answer, error) {
	busy := dedup.Answer{Verdict: dedup.Busy}
	if change.Action == dedup.ActionRenew {
		renewed, err := s.renewClaimInMemory(ctx, change)
		if renewed || err != nil {
			return dedup.Answer{Verdict: dedup.Applied}, err
		}
	}
	if change.Action != dedup.ActionClaim {
		return busy, nil
	}

	at := now()
	stored, err := s.claimReader.readClaim(ctx, change.ID)
	switch {
	case err != nil:
		return busy, err
	case at < stored.expiresAt:
		return stored.answer(change, at), nil
	case stored.State == dedup.StateRunning:
		// It looks lapsed, but its owner may hold the lock and be renewing in memory.
		busy.Record = stored.Record
	}
	return busy, nil
}

// storedClaim is a claim's row. The zero value is no claim.
type storedClaim struct {
	dedup.Record
	token             sql.NullInt64
	atMostOnce        bool
	window, expiresAt int64
}

func (s session) readClaim(ctx context.Context, id dedup.ID) (c storedClaim, err error) {
	err = s.row(ctx, `
		SELECT token, state, at_most_once, window_span, expires_at, fingerprint, reply
		FROM gulo_claims WHERE id = ?`,
		[]any{id[:]}, &c.token, &c.State, &c.atMostOnce, &c.window, &c.expiresAt, &c.Fingerprint, &c.Reply)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return c, err
}

// stateAt returns what the claim has become by a time, and when that state ends or ended.
func (c storedClaim) stateAt(at int64) (state dedup.State, expiresAt int64) {
	state, expiresAt = c.State, c.expiresAt
	if state == dedup.StateRunning && at >= expiresAt {
		if !c.atMostOnce {
			return dedup.StateLapsed, expiresAt
		}
		state, expiresAt = dedup.StateUnknown, expiresAt+c.window
	}
	if at >= expiresAt {
		state = dedup.StateExpired
	}
	return state, expiresAt
}

func (c storedClaim) hasToken(token int64) bool { return c.token.Valid && c.token.Int64 == token }

// answer is what the claim says to an ActionClaim. It has no Verdict if the ID is free.
func (c storedClaim) answer(claim dedup.Change, at int64) dedup.Answer {
	state, _ := c.stateAt(at)
	switch {
	case state == dedup.StateLapsed || state == dedup.StateExpired:
		return dedup.Answer{}
	case c.State == dedup.StateRunning && c.hasToken(claim.Token):
		return dedup.Answer{Verdict: dedup.Applied}
	}
	c.State = state
	return dedup.Answer{Verdict: dedup.Refused, Record: c.Record}
}

// applyChange needs the write lock.
func (s session) applyChange(ctx context.Context, change dedup.Change) (dedup.Answer, error) {
	var (
		applied bool
		err     error
	)
	switch change.Action {
	case dedup.ActionClaim:
		return s.claim(ctx, change)
	case dedup.ActionSettle:
		applied, err = s.settleClaim(ctx, change)
		if !applied && err == nil { // the token may have settled it before
			applied, err = s.exists(ctx, `SELECT 1 FROM gulo_claims WHERE id = ? AND token = ?`, change.ID[:], change.Token)
		}
	case dedup.ActionRelease:
		applied, err = changedAny(s.exec(ctx, `DELETE FROM gulo_claims WHERE `+ownedClaim, change.ID[:], change.Token))
	case dedup.ActionRenew:
		applied, err = changedAny(s.exec(ctx, `UPDATE gulo_claims SET expires_at = ? WHERE `+ownedClaim,
			now()+change.Lease.Microseconds(), change.ID[:], change.Token))
	default:
		return dedup.Answer{Err: fmt.Errorf("a change has the unknown action %d", change.Action)}, nil
	}
	if applied {
		return dedup.Answer{Verdict: dedup.Applied}, err
	}
	return dedup.Answer{Verdict: dedup.Refused}, err
}

// ownedClaim takes an ID and a token.
const ownedClaim = `id = ? AND token = ? AND state = 1`

func (s session) claim(ctx context.Context, c dedup.Change) (dedup.Answer, error) {
	at := now()
	stored, err := s.readClaim(ctx, c.ID)
	answer := stored.answer(c, at)
	if answer.Verdict != 0 || err != nil {
		return answer, err
	}
	_, err = s.exec(ctx, `
		INSERT OR REPLACE INTO gulo_claims (id, token, state, at_most_once, window_span, claimed_at, expires_at,
			tenant, caller, operation, client_key, fingerprint)
		VALUES (?, ?, 1, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		c.ID[:], c.Token, c.AtMostOnce, c.Window.Microseconds(), at, at+c.Lease.Microseconds(),
		c.Label.Tenant, c.Label.Caller, c.Label.Operation, c.Label.Key, c.Fingerprint)
	return dedup.Answer{Verdict: dedup.Applied}, err
}

// settleClaim reports whether the token owned a running claim.
func (s session) settleClaim(ctx context.Context, c dedup.Change) (bool, error) {
	at := now()
	return changedAny(s.exec(ctx, `
		UPDATE gulo_claims SET state = ?, reply = ?, settled_at = ?, expires_at = ? + window_span
		WHERE `+ownedClaim,
		int(c.State), c.Reply, at, at, c.ID[:], c.Token))
}

func changedAny(changed int, err error) (bool, error) { return changed > 0, err }
