package queue

import (
	"context"
	"slices"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/port"
)

// All in this file is for operators to read, so what the store does not take is dropped.

// noteKey keeps the key of a message that fails for the first time or dies, if its policy found one that its envelope lacks.
func (d *delivery) noteKey(decided decision) {
	set := d.worker.queue.set
	firstFailure := decided.kind == port.Retried && d.Attempts == 0 && decided.attempts > 0
	if (decided.kind != port.Dead && !firstFailure) || set.records == nil {
		return
	}
	if key := d.trail.Subject().Key; key != d.envelope.Key {
		_, _ = set.keyNotes.Do(set.config.Upkeep.Context(), inspect.KeyNote{MessageID: d.MessageID, Handler: d.Handler, Key: key})
	}
}

func (s *Set) writeKeyNotes(ctx context.Context, notes []inspect.KeyNote) ([]struct{}, error) {
	err := s.records.Ready(ctx)
	if err == nil {
		err = s.records.NoteKeys(ctx, notes)
	}
	return make([]struct{}, len(notes)), err
}

// recordLevels offers to measure the queues in the middle of each minute, which leaves room for clocks that differ.
func (s *Set) recordLevels(ctx context.Context) {
	for {
		next := time.Now().Add(time.Minute / 2).Truncate(time.Minute).Add(time.Minute / 2)
		if !pause.For(ctx, time.Until(next)) {
			return
		}
		limited, cancel := context.WithTimeout(ctx, time.Minute/3)
		_ = s.measureLevels(limited)
		cancel()
	}
}

// measureLevels counts the queues unless another instance has in this minute, since that reads every message.
func (s *Set) measureLevels(ctx context.Context) error {
	err := s.records.Ready(ctx)
	if err != nil {
		return err
	}
	first, err := s.records.BeginLevels(ctx)
	if !first || err != nil {
		return err
	}
	queues, err := s.config.Store.QueueStats(ctx)
	queues = slices.DeleteFunc(queues, func(q durability.QueueStats) bool { return q.Ready == 0 })
	if len(queues) == 0 || err != nil {
		return err
	}
	return s.records.AddLevels(ctx, queues)
}
