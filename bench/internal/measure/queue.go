package measure

import (
	"context"
	"errors"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/google/uuid"

	"github.com/gulobus/gulo/bench/internal/report"
	"github.com/gulobus/gulo/bench/internal/rig"
)

// Queue is a system that stores each text, and gives it to the round's handler later.
type Queue struct {
	// Send returns once the text is stored.
	Send func(ctx context.Context, text string) error
	// Unsettled counts the messages that a restart would deliver again.
	Unsettled func(context.Context) (int, error)
	// Rows, if it is set, makes a message count as handled only once it is settled, which commits its row.
	Rows Rows
	// Tune, if it is set, runs after the warm-up's sends and off the clock.
	Tune func(context.Context) error
}

// OpenQueue starts a queue, which lasts as long as the round.
type OpenQueue func(context.Context, *rig.Round) (Queue, error)

type sender struct {
	Queue
	round *rig.Round
	sent  rig.Tally
}

func (s *sender) send(ctx context.Context) error {
	text := textOf(uuid.NewString())
	s.sent.Add(text)
	return s.Send(ctx, text)
}

func (s *sender) awaitHandled(ctx context.Context) error {
	err := rig.Await(ctx, "messages are not handled", time.Millisecond, func(context.Context) (int, error) {
		return s.sent.Count() - s.round.Effects.Count(), nil
	})
	if err != nil || s.Rows == nil {
		return err
	}
	return rig.Await(ctx, "messages are not settled", time.Millisecond, s.Unsettled)
}

func (s *sender) verify(ctx context.Context) error {
	if err := rig.Await(ctx, "messages are not settled", 20*time.Millisecond, s.Unsettled); err != nil {
		return err
	}
	return errors.Join(s.round.Effects.Match(&s.sent), s.Rows.match(ctx, &s.sent))
}

func (s *sender) warmUp(ctx context.Context) error {
	if _, err := s.round.WarmUp().Drive(ctx, s.send); err != nil {
		return err
	}
	if s.Tune != nil {
		if err := s.Tune(ctx); err != nil {
			return err
		}
	}
	return s.awaitHandled(ctx)
}

// Deliveries measures messages from the first send until the last is handled.
// The latencies are those of the sends.
func Deliveries(open OpenQueue) Func {
	return func(ctx context.Context, r *rig.Round) (sample report.Sample, err error) {
		s := sender{round: r}
		if s.Queue, err = open(ctx, r); err != nil {
			return sample, err
		}
		if err := s.warmUp(ctx); err != nil {
			return sample, err
		}
		var sendRate float64
		sample, err = r.Time(ctx, func() (*rig.Histogram, error) {
			start := time.Now()
			latencies, err := r.Load.Drive(ctx, s.send)
			if err != nil {
				return nil, err
			}
			sendRate = float64(latencies.Count()) / time.Since(start).Seconds()
			return latencies, s.awaitHandled(ctx)
		})
		if err != nil {
			return sample, err
		}
		sample.Figures[report.SendRate] = sendRate
		return sample, s.verify(ctx)
	}
}

// Backlog sends so many messages through a queue that handles none, and
// measures how a second one drains them. The latencies are those of the sends.
func Backlog(openSender, openWorker OpenQueue, messages int) Func {
	return func(ctx context.Context, r *rig.Round) (sample report.Sample, err error) {
		db, err := r.Database(ctx)
		if err != nil {
			return sample, err
		}
		s := sender{round: r}
		filling := &rig.Round{Connections: r.Connections, DB: db}
		var latencies *rig.Histogram
		if s.Queue, err = openSender(ctx, filling); err == nil {
			latencies, err = rig.Load{Callers: r.Load.Callers, Calls: messages}.Drive(ctx, s.send)
		}
		if err = errors.Join(err, filling.Close()); err != nil {
			return sample, err
		}

		debug.FreeOSMemory()
		peak := watchMemory()
		sample, err = r.Time(ctx, func() (_ *rig.Histogram, err error) {
			if s.Queue, err = openWorker(ctx, r); err != nil {
				return nil, err
			}
			return latencies, s.awaitHandled(ctx)
		})
		bytes := peak()
		if err != nil {
			return sample, err
		}
		sample.Figures[report.Messages] = float64(messages)
		sample.Figures[report.PeakMemory] = float64(bytes) / (1 << 20)
		return sample, s.verify(ctx)
	}
}

// watchMemory follows the heap's objects and the stacks until its result is called.
func watchMemory() (peak func() uint64) {
	var most uint64
	gauges := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	stop := rig.Every(10*time.Millisecond, func() error {
		metrics.Read(gauges)
		most = max(most, gauges[0].Value.Uint64()+gauges[1].Value.Uint64())
		return nil
	})
	return func() uint64 {
		_ = stop() // the observer cannot fail
		return most
	}
}
