package saga_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/saga"
)

// model is what the documentation says of one instance whose messages come one at a time.
type model struct {
	status     saga.Status
	log, undos []string
	parked     []changed
	seen       map[string]bool
	commands   []string
}

func (m *model) take(msg message.Message) {
	switch msg := msg.(type) {
	case begun:
		if m.status != "" {
			return
		}
		m.status, m.log = saga.Running, []string{"start"}
		for _, early := range m.parked {
			m.take(early)
		}
	case changed:
		switch {
		case m.status == "":
			m.parked = append(m.parked, msg)
		case m.seen[msg.Act]:
		case m.status != saga.Running:
			m.seen[msg.Act], m.log = true, append(m.log, "late "+msg.Act)
		default:
			m.seen[msg.Act], m.log = true, append(m.log, "on "+msg.Act)
			m.act(msg)
		}
	}
}

func (m *model) act(msg changed) {
	switch room := msg.Trip + "/" + msg.Act; msg.Act {
	case "finish":
		m.status = saga.Finished
	case "abort":
		m.status = saga.Aborted
		for _, undo := range slices.Backward(m.undos) {
			m.commands = append(m.commands, undo)
		}
	default:
		m.commands, m.undos = append(m.commands, "book "+room), append(m.undos, "cancel "+room)
	}
}

func permutations(of []string) (all [][]string) {
	if len(of) == 0 {
		return [][]string{nil}
	}
	for i, first := range of {
		for _, rest := range permutations(slices.Delete(slices.Clone(of), i, i+1)) {
			all = append(all, append([]string{first}, rest...))
		}
	}
	return all
}

func TestMessagesInEveryOrderWithDuplicatesAndFailuresMatchAPlainModel(t *testing.T) {
	onEachStore(t, func(w *world) {
		const seed = 17
		random := rand.New(rand.NewPCG(seed, seed))
		var mu sync.Mutex
		failures, handled := rand.New(rand.NewPCG(seed, 0)), map[string][]string{}
		// flaky fails after the work, which must then leave no trace.
		flaky := func(next handlers.Func) handlers.Func {
			return func(ctx context.Context, msg message.Message) (handlers.Reply, error) {
				_, err := next(ctx, msg)
				mu.Lock()
				defer mu.Unlock()
				if failures.IntN(5) == 0 {
					return nil, errNo
				}
				switch m := msg.(type) {
				case book:
					handled[m.Trip] = append(handled[m.Trip], "book "+m.Act)
				case cancel:
					handled[m.Trip] = append(handled[m.Trip], "cancel "+m.Act)
				}
				return nil, err
			}
		}
		step := func(ctx context.Context, s *instance, m changed) error {
			s.State.Log = append(s.State.Log, "on "+m.Act)
			switch room := s.ID + "/" + m.Act; m.Act {
			case "finish":
				s.Finish()
			case "abort":
				s.Abort("called off")
			default:
				s.Undo(cancel{s.ID, room})
				return w.bus.Send(ctx, book{s.ID, room}, bus.Group(s.ID))
			}
			return nil
		}
		once := handlers.Dedup(dedup.Deduplicated(dedup.KeyFrom(func(m changed) string { return m.Trip + m.Act })))
		w.startWith(bus.Options{Middleware: []handlers.Middleware{flaky}, Retry: []handlers.RetryRule{{Attempts: 100, Delay: time.Millisecond, MaxDelay: time.Millisecond}}},
			w.handlers(w.steps()[0], saga.On(tripOf[changed], step, once), saga.Late(tripOf[changed], logged[changed](w, "late"))))

		orders := permutations([]string{"start", "1", "2", "finish", "abort"})
		models := make([]model, len(orders))
		w.do(func(ctx context.Context) (err error) {
			for i, order := range orders {
				id := strconv.Itoa(i)
				models[i].seen = map[string]bool{}
				order = slices.Insert(order, random.IntN(len(order)+1), order[random.IntN(len(order))])
				for _, act := range order {
					var msg message.Message = changed{id, act}
					if act == "start" {
						msg = begun{Trip: id}
					}
					models[i].take(msg)
					err = errors.Join(err, w.bus.Publish(ctx, msg, bus.Group("in "+id)))
				}
			}
			return err
		})
		w.bus.Advance(10 * time.Minute)

		for i, want := range models {
			id := strconv.Itoa(i)
			got := w.load(id)
			assert.Equal(w, want.status, got.Status, orders[i])
			assert.Equal(w, want.log, got.State.Log, orders[i])
			assert.Equal(w, want.commands, handled[id], orders[i])
		}
		assert.Empty(w, w.deadLetters())
	})
}
