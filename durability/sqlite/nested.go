package sqlite

import (
	"context"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/message"
)

// InTransaction implements dedup.SingleWriter.
func (s *Store) InTransaction(ctx context.Context) bool { return s.transactionIn(ctx) != nil }

func (s *Store) transactionIn(ctx context.Context) *transaction {
	if t, ok := durability.OpenTx[*transaction](ctx); ok && t == s.writer.open.Load() {
		return t
	}
	return nil
}

// writeClaims applies changes on behalf of the handler that holds the lock. They
// become durable when the transaction ends, whether or not it commits.
func (t *transaction) writeClaims(ctx context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.usable()
	if err != nil {
		return nil, err
	}
	err = t.renewals.flush(ctx, t.session)
	if err != nil {
		return nil, err
	}
	answers := make([]dedup.Answer, len(changes))
	for i, change := range changes {
		if change.Action == dedup.ActionClaim && change.AtMostOnce {
			// A crash would erase the claim along with the transaction, and the work would run again.
			answers[i].Err = message.Errorf(message.FailedPrecondition,
				"%s is AtMostOnce, and cannot be claimed within an open SQLite transaction: "+
					"invoke it before the first sqlite.Tx, or send it as a message", change.Label.Operation)
			continue
		}
		var err error
		answers[i], err = t.session.applyChange(ctx, change)
		if err != nil {
			return nil, err
		}
		if answers[i].Verdict == dedup.Applied {
			t.journal = append(t.journal, change)
			t.renewals.note(change)
		}
	}
	return answers, nil
}

// replay applies changes again that a rollback undid.
func (s session) replay(ctx context.Context, changes []dedup.Change) error {
	for _, change := range changes {
		_, err := s.applyChange(ctx, change)
		if err != nil {
			return err
		}
	}
	return nil
}
