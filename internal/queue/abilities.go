package queue

import (
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
)

// Abilities are the store's optional interfaces that flow control needs. Each is nil unless the store has it.
type Abilities struct {
	FollowUps durability.FollowUpSettler
	Limits    durability.LimitedFetcher
	Merges    durability.Merger
	Batches   durability.BatchSealer
}

func findAbilities(store durability.Store) (found Abilities) {
	found.FollowUps, _ = ability.Find[durability.FollowUpSettler](store)
	found.Limits, _ = ability.Find[durability.LimitedFetcher](store)
	found.Merges, _ = ability.Find[durability.Merger](store)
	found.Batches, _ = ability.Find[durability.BatchSealer](store)
	return found
}

// Abilities lets the bus refuse a feature that its store cannot serve.
func (s *Set) Abilities() Abilities { return s.abilities }
