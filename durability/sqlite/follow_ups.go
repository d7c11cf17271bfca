package sqlite

import (
	"context"
	"fmt"

	"github.com/gulobus/gulo/durability"
)

var _ durability.FollowUpSettler = (*Store)(nil)

// SettleWithFollowUps implements durability.FollowUpSettler.
func (s *Store) SettleWithFollowUps(ctx context.Context, settlements []durability.Settlement, followUps []durability.Entry) ([]bool, error) {
	if len(followUps) != len(settlements) {
		return nil, fmt.Errorf("there are %d follow-ups for %d settlements", len(followUps), len(settlements))
	}
	owned := make([]bool, len(settlements))
	err := s.writer.write(ctx, func(w session) (err error) {
		for i := 0; i < len(settlements) && err == nil; i++ {
			owned[i], err = w.settleEntry(ctx, settlements[i])
			if owned[i] && err == nil {
				err = w.insertEntry(ctx, &followUps[i], now())
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return owned, nil
}
