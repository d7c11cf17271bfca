package saga_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/saga"
)

func TestUndosGoNewestFirstEachAfterTheOneBefore(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("book", w.booking("1", "2", "3"))
		w.on("abort", abort)
		w.fail("-2", handlers.RetryAt(time.Now().Add(time.Hour), errNo))
		w.start()
		w.publish(begun{"a", "book"}, changed{"a", "abort"})
		assert.Equal(w, []string{"cancel -3"}, w.commands()[3:])
		assert.Equal(w, saga.Undoing, w.load("a").Status)
		assert.Equal(w, []string{"room.cancel"}, w.detail("a").Undos)

		w.fail("-2", nil)
		w.bus.Advance(time.Hour)
		assert.Equal(w, []string{"cancel -3", "cancel -2", "cancel -1"}, w.commands()[3:])
		assert.Equal(w, saga.Aborted, w.load("a").Status)
		assert.Equal(w, "called off", w.load("a").Reason)
		assert.Equal(w, []string{"started", "handled", "aborted", "undo", "undo", "undo", "undone"}, w.history("a"))
		assert.Empty(w, w.scheduled())
	})
}

func TestFinishDropsTheUndos(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("book", w.booking("1"))
		w.on("finish", finish)
		w.start(saga.Late(tripOf[changed], logged[changed](w, "late")))
		w.publish(begun{"a", "book"}, changed{"a", "finish"}, changed{"a", "book"})
		assert.Equal(w, []string{"book 1", "book 1"}, w.commands())
		assert.Empty(w, w.detail("a").Undos)
	})
}

func TestALateStepsUndoIsSentIfTheInstanceWasAborted(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("book", w.booking("1"))
		w.on("abort", abort)
		w.start(saga.Late(tripOf[changed], logged[changed](w, "late")))
		w.publish(begun{"a", "abort"}, changed{"a", "book"})
		assert.Equal(w, []string{"book 1", "cancel -1"}, w.commands())
		assert.Equal(w, saga.Aborted, w.load("a").Status)
	})
}

func TestADeadlineDuringRetriesUndoesAfterTheCommandAndNeverBefore(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("book", func(ctx context.Context, s *instance) error {
			s.After(15*time.Minute, rang{Act: "abort"})
			return w.booking("1")(ctx, s)
		})
		w.on("abort", abort)
		w.fail("1", errNo)
		w.startWith(bus.Options{Telemetry: testbus.Quiet, Retry: []handlers.RetryRule{{Attempts: 100, Delay: 5 * time.Minute}}}, w.handlers(w.steps()...))
		w.publish(begun{"a", "book"})
		w.bus.Advance(30 * time.Minute)
		assert.Equal(w, saga.Undoing, w.load("a").Status)
		assert.Empty(w, w.commands())
		require.Len(w, w.detail("a").Commands, 1)
		assert.Equal(w, "no", w.detail("a").Commands[0].Error)

		w.fail("1", nil)
		w.bus.Advance(6 * time.Minute)
		assert.Equal(w, []string{"book 1", "cancel -1"}, w.commands())
		assert.Equal(w, saga.Aborted, w.load("a").Status)
	})
}

func TestAnUndoWaitsForACommandThatAnotherInstanceHasParked(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("ask b", func(ctx context.Context, s *instance) error {
			s.Undo(cancel{s.ID, "-b"})
			return errors.Join(w.bus.Send(ctx, asked{"b", "from a"}), abort(ctx, s))
		})
		w.start()
		require.NoError(w, w.bus.Publish(w.Context(), begun{"a", "ask b"}))
		w.bus.Advance(time.Minute)
		assert.Empty(w, w.commands())

		require.NoError(w, w.bus.Publish(w.Context(), begun{"b", "0"}))
		w.bus.Advance(2 * time.Minute)
		assert.Equal(w, []string{"start 0", "ask from a"}, w.load("b").State.Log)
		assert.Equal(w, []string{"cancel -b"}, w.commands())
	})
}

func TestAnUndoIsSentAsTheCallerOfItsStepWithItsOptions(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("book", func(_ context.Context, s *instance) error {
			s.Undo(cancel{s.ID, "-1"}, bus.Key("k"))
			return nil
		})
		w.start()
		ann := message.Caller{ID: "ann", Tenant: "t"}
		w.do(func(ctx context.Context) error {
			return w.bus.Publish(message.WithCaller(ctx, ann), begun{"a", "book"}, bus.Correlation("c"))
		})
		report := w.do(func(ctx context.Context) error {
			return w.admin.AbortSaga(ctx, admin.SagaRef{Saga: "trip", Tenant: "t", ID: "a"}, "by hand")
		})
		require.Len(w, report.Handled, 1)
		undo := report.Handled[0].Envelope
		assert.Equal(w, []string{"k", "c"}, []string{undo.Key, undo.CorrelationID})
		assert.Equal(w, ann, undo.Caller)
	})
}

// stuckOnACommand aborts the instance "a" while its command is a dead letter.
func (w *world) stuckOnACommand(more ...saga.Option) admin.SagaTrouble {
	w.on("book", w.booking("1"))
	w.on("abort", abort)
	w.fail("1", handlers.Permanent(errNo))
	w.start(more...)
	w.publish(begun{"a", "book"})
	assert.True(w, w.load("a").Stuck)
	w.publish(changed{"a", "abort"})
	w.bus.Advance(30 * 24 * time.Hour)
	require.Equal(w, saga.Undoing, w.load("a").Status, "a stuck instance still takes messages")
	require.Empty(w, w.commands())
	require.Empty(w, w.scheduled(), "and costs nothing while it waits")
	require.Len(w, w.detail("a").Troubles, 1)
	return w.detail("a").Troubles[0]
}

func TestAReplayMendsAStuckInstance(t *testing.T) {
	onEachStore(t, func(w *world) {
		trouble := w.stuckOnACommand()
		assert.Equal(w, []string{"room.book", "PERMANENT_FAILURE", "no"}, []string{trouble.Handler, trouble.Reason, trouble.Error})
		assert.Equal(w, map[string]int{"trip": 1}, must(w.admin.StuckSagas(w.Context()))(w))

		w.replayAll()
		assert.NotEqual(w, trouble.LetterID, w.detail("a").Troubles[0].LetterID, "it died again")
		w.fail("1", nil)
		w.replayAll()
		assert.Equal(w, []string{"book 1", "cancel -1"}, w.commands())
		assert.Equal(w, saga.Aborted, w.load("a").Status)
		assert.Empty(w, must(w.admin.StuckSagas(w.Context()))(w))
	})
}

func TestADiscardedLetterKeepsItsInstanceStuckUntilItIsSkipped(t *testing.T) {
	onEachStore(t, func(w *world) {
		trouble := w.stuckOnACommand()
		w.do(func(ctx context.Context) error {
			_, err := w.admin.DiscardDead(ctx, durability.DeadFilter{}, nil)
			return err
		})
		assert.Empty(w, w.commands())
		assert.True(w, w.detail("a").Troubles[0].Discarded)

		assert.ErrorIs(w, w.admin.SkipSagaLetters(w.Context(), ref("a"), trouble.LetterID, trouble.LetterID+1), admin.ErrNotFound)
		w.do(func(ctx context.Context) error { return w.admin.SkipSagaLetters(ctx, ref("a"), trouble.LetterID) })
		assert.Equal(w, []string{"cancel -1"}, w.commands())
		assert.Equal(w, []string{"started", "dead", "handled", "aborted", "skipped", "undo", "undone"}, w.history("a"))
	})
}

func TestSkippingDeletesTheLetter(t *testing.T) {
	onEachStore(t, func(w *world) {
		trouble := w.stuckOnACommand()
		w.publish(begun{"b", "0"})
		assert.ErrorIs(w, w.admin.SkipSagaLetters(w.Context(), ref("b"), trouble.LetterID), admin.ErrNotFound)
		w.do(func(ctx context.Context) error { return w.admin.SkipSagaLetters(ctx, ref("a"), trouble.LetterID) })
		assert.Empty(w, w.deadLetters())
		assert.Equal(w, saga.Snapshot[trip]{ID: "a", Status: saga.Aborted, Reason: "called off", State: trip{[]string{"start book", "on abort"}}}, w.load("a"))
	})
}

func TestWhatWouldBeDiscardedBecomesADeadLetterIfASagaWaitsForIt(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("book", func(ctx context.Context, s *instance) error {
			return errors.Join(w.booking("bad")(ctx, s), w.bus.Send(ctx, book{s.ID, "old"}, bus.ExpireAt(time.Now().Add(-time.Second))))
		})
		w.on("refuse", func(context.Context, *instance) error { return errNo })
		w.fail("bad", errNo)
		w.startWith(bus.Options{Retry: []handlers.RetryRule{{Attempts: 1, Discard: true}}}, w.handlers(w.steps()...))
		w.publish(begun{"a", "book"}, changed{"a", "refuse"})
		assert.Len(w, w.detail("a").Troubles, 3)
		assert.Len(w, w.do(func(ctx context.Context) error { return w.bus.Send(ctx, book{"", "bad"}) }).Discarded, 1)
	})
}

func TestOnDeadTakesOverAndRemovesTheLetter(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("book", w.booking("full", "2"))
		w.on("full", abort)
		w.on("refuse", func(_ context.Context, s *instance) error {
			if strings.HasPrefix(s.State.Log[len(s.State.Log)-1], "dead") {
				return nil
			}
			return handlers.Permanent(errNo)
		})
		w.fail("full", handlers.Permanent(errNo))
		w.fail("-2", handlers.Permanent(errNo))
		w.start(saga.OnDead(logged[book](w, "dead")), saga.OnDead(logged[cancel](w, "dead")), saga.OnDead(logged[changed](w, "dead")))
		w.publish(begun{"a", "book"}, begun{"b", "0"}, changed{"b", "refuse"})

		assert.Equal(w, []string{"start book", "dead full", "dead -2"}, w.load("a").State.Log)
		assert.Equal(w, []string{"book 2", "cancel -full"}, w.commands())
		assert.Equal(w, saga.Aborted, w.load("a").Status)
		assert.Equal(w, []string{"start 0", "dead refuse"}, w.load("b").State.Log)
		assert.Empty(w, w.deadLetters())
		assert.Empty(w, must(w.admin.StuckSagas(w.Context()))(w))
	})
}

func TestAnOnDeadStepThatFailsLeavesTheLetterAndDoesNotRunOnceThatWasReplayed(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("book", w.booking("full"))
		w.on("full", func(context.Context, *instance) error { return handlers.Permanent(errNo) })
		w.fail("full", handlers.Permanent(errNo))
		w.start(saga.OnDead(logged[book](w, "dead")))
		w.publish(begun{"a", "book"})
		assert.Len(w, w.detail("a").Troubles, 2)

		w.on("full", nil)
		w.fail("full", nil)
		w.replayAll()
		assert.Equal(w, saga.Snapshot[trip]{ID: "a", Status: saga.Running, State: trip{[]string{"start book"}}}, w.load("a"))
		assert.Equal(w, []string{"book full"}, w.commands())
	})
}

func TestEveryOneOfManyDeadLettersReachesOnDead(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("book", w.booking(slices.Repeat([]string{"full"}, 30)...))
		w.fail("full", handlers.Permanent(errNo))
		w.startWith(bus.Options{Telemetry: testbus.Quiet}, w.handlers(append(w.steps(), saga.OnDead(logged[book](w, "dead")))...))
		w.publish(begun{"a", "book"})
		assert.Len(w, w.load("a").State.Log, 31)
		assert.Empty(w, w.deadLetters())
	})
}

func TestAnOperatorCanAbortOnlyWhatIsRunning(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("finish", finish)
		w.on("book", func(ctx context.Context, s *instance) error {
			s.After(time.Hour, rang{})
			return w.booking("1")(ctx, s)
		})
		w.start()
		w.publish(begun{"a", "book"}, begun{"done", "finish"}, changed{"early", "1"})
		for range 2 {
			w.do(func(ctx context.Context) error { return w.admin.AbortSaga(ctx, ref("a"), "by hand") })
		}
		assert.Equal(w, []string{"book 1", "cancel -1"}, w.commands())
		assert.Equal(w, "by hand", w.load("a").Reason)
		assert.Empty(w, w.detail("a").Timers)
		assert.Equal(w, message.FailedPrecondition, codeOf(w.admin.AbortSaga(w.Context(), ref("done"), "")))
		assert.Equal(w, message.FailedPrecondition, codeOf(w.admin.AbortSaga(w.Context(), ref("early"), "")))
		assert.ErrorIs(w, w.admin.AbortSaga(w.Context(), ref("none"), ""), admin.ErrNotFound)

		list := func(filter admin.SagaFilter) (ids []string) {
			for more := true; more; more = filter.BeforeID != 0 {
				page := must(w.admin.Sagas(w.Context(), filter, 1))(w)
				for _, i := range page.Instances {
					ids = append(ids, i.ID)
				}
				filter.BeforeID = page.NextBeforeID
			}
			return ids
		}
		assert.Equal(w, []string{"early", "done", "a"}, list(admin.SagaFilter{Saga: "trip"}))
		assert.Equal(w, []string{"a"}, list(admin.SagaFilter{Status: admin.SagaAborted}))
		assert.Equal(w, []string{"done"}, list(admin.SagaFilter{ID: "done"}))
		assert.Empty(w, list(admin.SagaFilter{ID: "done", Status: admin.SagaRunning}))
		assert.Empty(w, list(admin.SagaFilter{Stuck: true}))
		assert.Empty(w, list(admin.SagaFilter{Saga: "other\x00"}))
		assert.Empty(w, list(admin.SagaFilter{Tenant: "other"}))
	})
}
