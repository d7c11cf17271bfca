package saga_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/saga"
)

func TestStateLastsFromStepToStep(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("finish", finish)
		w.start()
		w.publish(begun{"a", "1"}, begun{"b", "2"}, changed{"a", "3"})
		assert.Equal(w, saga.Snapshot[trip]{ID: "a", Status: saga.Running, State: trip{[]string{"start 1", "on 3"}}}, w.load("a"))

		w.publish(changed{"b", "finish"})
		assert.Equal(w, saga.Snapshot[trip]{ID: "b", Status: saga.Finished, State: trip{[]string{"start 2", "on finish"}}}, w.load("b"))
		assert.Equal(w, []string{"started", "handled", "finished"}, w.history("b"))
		_, err := w.saga.Load(w.Context(), w.bus.Bus, "c")
		assert.Equal(w, message.NotFound, codeOf(err))
	})
}

func TestEachTenantHasItsOwnInstances(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("wait", func(_ context.Context, s *instance) error {
			s.After(time.Hour, rang{})
			return nil
		})
		w.start()
		odd := message.WithCaller(w.Context(), message.Caller{Tenant: "a\x00\xff'b"})
		w.publish(begun{"€ 'x'", "1"})
		w.do(func(context.Context) error { return w.bus.Publish(odd, begun{"€ 'x'", "wait"}) })
		w.bus.Advance(time.Hour)

		assert.Equal(w, []string{"start 1"}, w.load("€ 'x'").State.Log)
		assert.Equal(w, []string{"start wait", "timer"}, must(w.saga.Load(odd, w.bus.Bus, "€ 'x'"))(w).State.Log)
		listed := must(w.admin.Sagas(w.Context(), admin.SagaFilter{ID: "€ 'x'"}, 10))(w).Instances
		require.Len(w, listed, 2)
		assert.Equal(w, "a\x00\xff'b", listed[0].Tenant)
	})
}

func TestASecondStartIsRecordedAndStartsNothing(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.start()
		report := w.publish(begun{"a", "1"}, begun{"a", "2"})
		assert.Len(w, report.Handled, 1)
		assert.Equal(w, []string{"start 1"}, w.load("a").State.Log)
		assert.Equal(w, []string{"started", "ignored"}, w.history("a"))
	})
}

func TestAMessageForAnEndedInstanceGoesToItsLateStepOrIsRecorded(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("finish", finish)
		w.on("refund", func(ctx context.Context, s *instance) error {
			s.State.Log = append(s.State.Log, string(s.Status()))
			s.After(0, rang{})
			s.Abort("too late")
			return w.bus.Send(ctx, book{s.ID, "refund"})
		})
		w.start(saga.Late(tripOf[changed], logged[changed](w, "late")))
		w.publish(begun{"a", "finish"}, changed{"a", "refund"}, begun{"a", "again"})

		assert.Equal(w, saga.Finished, w.load("a").Status)
		assert.Equal(w, []string{"start finish", "late refund", "finished"}, w.load("a").State.Log)
		assert.Equal(w, []string{"book refund"}, w.commands())
		assert.Equal(w, []string{"started", "finished", "late", "ignored"}, w.history("a"))
		assert.Equal(w, []string{"room.book"}, w.detail("a").History[2].Sent)
	})
}

func TestAStepThatFailsLeavesNothingBehind(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.exec(`CREATE TABLE visits (n int)`)
		everything := func(end func(*instance) error) act {
			return func(ctx context.Context, s *instance) error {
				s.After(time.Hour, rang{})
				return errors.Join(w.booking("1")(ctx, s), w.write(ctx, `INSERT INTO visits VALUES (1)`), end(s))
			}
		}
		w.on("error", everything(func(*instance) error { return handlers.Permanent(errNo) }))
		w.on("panic", everything(func(*instance) error { panic(errNo) }))
		w.on("both", everything(func(s *instance) error { return errors.Join(finish(w.Context(), s), abort(w.Context(), s)) }))
		w.on("ok", everything(func(*instance) error { return nil }))
		w.startWith(bus.Options{Telemetry: testbus.Quiet, Retry: []handlers.RetryRule{{Attempts: 1}}}, w.handlers(w.steps()...))

		w.publish(begun{"a", "1"}, changed{"a", "error"}, changed{"a", "panic"}, changed{"a", "both"}, begun{"b", "error"})
		assert.Equal(w, saga.Snapshot[trip]{ID: "a", Status: saga.Running, State: trip{[]string{"start 1"}}, Stuck: true}, w.load("a"))
		assert.Empty(w, w.detail("a").Undos)
		assert.Empty(w, w.scheduled())
		assert.Empty(w, w.commands())
		assert.Zero(w, w.count("visits"))
		_, err := w.saga.Load(w.Context(), w.bus.Bus, "b")
		assert.Equal(w, message.NotFound, codeOf(err))
		assert.True(w, w.detail("b").Stuck, "a start that died is seen too")

		w.publish(changed{"a", "ok"})
		assert.Equal(w, []string{"room.cancel"}, w.detail("a").Undos)
		assert.Len(w, w.detail("a").Timers, 1)
		assert.Equal(w, []string{"book 1"}, w.commands())
		assert.Equal(w, 1, w.count("visits"))
	})
}

func TestTimersFireOnceAndCanBeCanceledOrSetAgain(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("set", func(_ context.Context, s *instance) error {
			s.After(time.Minute, rang{Act: "replaced at once"})
			s.After(24*time.Hour, &rang{Act: "first"})
			s.After(48*time.Hour, nudged{})
			return nil
		})
		w.on("again", func(_ context.Context, s *instance) error {
			s.After(48*time.Hour, rang{Act: "second"})
			s.Cancel(nudged{})
			return nil
		})
		w.start()
		w.publish(begun{"a", "set"}, begun{"b", "set"})
		w.bus.Advance(23 * time.Hour)
		w.publish(changed{"b", "again"})
		assert.Len(w, w.scheduled(), 3, "what was canceled has left the store")

		w.bus.Advance(47 * time.Hour)
		assert.Equal(w, []string{"start set", "timer first", "nudge"}, w.load("a").State.Log)
		assert.Equal(w, []string{"start set", "on again"}, w.load("b").State.Log)
		w.bus.Advance(72 * time.Hour)
		assert.Equal(w, []string{"start set", "on again", "timer second"}, w.load("b").State.Log)
		assert.Empty(w, w.scheduled())
	})
}

func TestPublishingATimersMessageRunsNoTimer(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.start()
		assert.Empty(w, w.publish(begun{"a", "1"}, rang{"a", "forged"}).Handled)
	})
}

func TestATimerThatIsDueAlreadyDoesNotRunOnceItsInstanceHasEnded(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("set", func(_ context.Context, s *instance) error {
			s.After(time.Hour, rang{})
			return nil
		})
		w.on("finish", finish)
		// The timer is in a worker's hand, where nothing can delete it, when its instance ends.
		finishFirst := handlers.Authorize(func(ctx context.Context, _ rang) error {
			return w.bus.Execute(context.WithoutCancel(w.Context()), asked{"a", "finish"})
		})
		w.startWith(bus.Options{}, w.handlers(append(w.steps()[:3], saga.Timer(logged[rang](w, "timer"), finishFirst))...))
		w.publish(begun{"a", "set"})

		assert.Len(w, w.bus.Advance(time.Hour).Handled, 1)
		assert.Equal(w, []string{"start set", "ask finish"}, w.load("a").State.Log)
	})
}

func TestACommandStepCanBeSentOrInvoked(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("refuse", func(context.Context, *instance) error { return errNo })
		w.start()
		err := w.bus.Execute(w.Context(), asked{"a", "early"})
		assert.Equal(w, message.FailedPrecondition, codeOf(err))
		assert.ErrorContains(w, err, `saga trip, instance "a" has not started`)
		assert.Empty(w, must(w.admin.Sagas(w.Context(), admin.SagaFilter{}, 1))(w).Instances)

		w.do(func(ctx context.Context) error { return w.bus.Send(ctx, asked{"a", "sent"}) })
		assert.Equal(w, message.FailedPrecondition, codeOf(w.bus.Execute(w.Context(), asked{"a", "early"})), "a placeholder is no instance")
		w.publish(begun{"a", "1"})
		require.NoError(w, w.bus.Execute(w.Context(), asked{"a", "invoked"}))
		assert.ErrorIs(w, w.bus.Execute(w.Context(), asked{"a", "refuse"}), errNo)
		assert.Equal(w, []string{"start 1", "ask sent", "ask invoked"}, w.load("a").State.Log)
	})
}

type outer struct{ Fails bool }

func (outer) MessageName() string { return "outer" }

func TestAStepThatAHandlerInvokesCommitsWithThatHandler(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("refuse", func(context.Context, *instance) error { return errNo })
		w.on("book", w.booking("1"))
		w.on("itself", func(ctx context.Context, s *instance) error { return w.bus.Execute(ctx, asked{s.ID, "inner"}) })
		w.on("other", func(ctx context.Context, _ *instance) error { return w.bus.Execute(ctx, asked{"b", "from a"}) })
		w.startWith(bus.Options{}, append(w.handlers(w.steps()...), handlers.Command(func(ctx context.Context, m outer) error {
			err := errors.Join(w.bus.Execute(ctx, asked{"a", "book"}), w.bus.Execute(ctx, asked{"a", "second"}))
			assert.ErrorIs(w, w.bus.Execute(ctx, asked{"a", "refuse"}), errNo)
			if m.Fails {
				return errNo
			}
			return err
		}, handlers.Transactional())))
		w.publish(begun{"a", "1"}, begun{"b", "1"})

		assert.ErrorIs(w, w.bus.Execute(w.Context(), outer{Fails: true}), errNo)
		w.do(func(ctx context.Context) error { return w.bus.Execute(ctx, outer{}) })
		assert.Equal(w, []string{"start 1", "ask book", "ask second"}, w.load("a").State.Log)
		assert.Equal(w, []string{"book 1"}, w.commands())

		w.publish(changed{"a", "other"})
		assert.Equal(w, []string{"start 1", "ask from a"}, w.load("b").State.Log)
		assert.ErrorContains(w, w.bus.Execute(w.Context(), asked{"a", "itself"}), "cannot invoke another of its own instance")
	})
}

func TestMiddlewareSeesOnlyTheStepsThatRun(t *testing.T) {
	onEachStore(t, func(w *world) {
		var seen atomic.Int32
		count := func(next handlers.Func) handlers.Func {
			return func(ctx context.Context, msg message.Message) (handlers.Reply, error) {
				seen.Add(1)
				return next(ctx, msg)
			}
		}
		w.on("abort", abort)
		w.startWith(bus.Options{Middleware: []handlers.Middleware{count}}, w.handlers(w.steps()...))
		w.publish(changed{"a", "abort"}, begun{"a", "1"}, begun{"a", "2"}, changed{"a", "late"})
		assert.EqualValues(w, 2, seen.Load())
		assert.Equal(w, saga.Aborted, w.load("a").Status)
	})
}

func TestHistoryIsBoundedAndKeepsItsEnd(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("finish", finish)
		w.start()
		w.publish(begun{"a", "1"})
		for range 200 {
			require.NoError(w, w.bus.Execute(w.Context(), asked{Trip: "a"}))
		}
		w.publish(changed{"a", "finish"})
		history := w.history("a")
		assert.InDelta(w, 125, len(history), 30)
		assert.Equal(w, []string{"handled", "finished"}, slices.Compact(history))
	})
}

func TestEndedInstancesAreSweptAfterTheirRetentionUnlessTheyStillWait(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("finish", finish)
		w.on("abort", abort)
		w.on("stick", func(ctx context.Context, s *instance) error {
			return errors.Join(w.booking("bad")(ctx, s), finish(ctx, s))
		})
		w.on("delay", func(ctx context.Context, s *instance) error {
			return errors.Join(w.bus.Send(ctx, book{s.ID, "later"}, bus.Delay(30*24*time.Hour)), finish(ctx, s))
		})
		w.fail("bad", handlers.Permanent(errNo))
		w.start(saga.ParkFor(30 * 24 * time.Hour))
		w.publish(begun{"finished", "finish"}, begun{"aborted", "abort"}, begun{"running", "1"}, begun{"stuck", "stick"}, begun{"waiting", "delay"}, changed{"early", "1"})
		left := func(after time.Duration) (ids []string) {
			w.bus.Advance(after)
			must(w.admin.Sweep(w.Context(), nil))(w)
			for _, i := range must(w.admin.Sagas(w.Context(), admin.SagaFilter{}, 10))(w).Instances {
				ids = append(ids, i.ID)
			}
			return ids
		}
		assert.Len(w, left(7*24*time.Hour-time.Minute), 6)
		assert.Equal(w, []string{"early", "waiting", "stuck", "running"}, left(2*time.Minute))
	})
}
