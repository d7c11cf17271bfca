package saga_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/saga"
)

func TestStartUpNamesASagaThatCannotWork(t *testing.T) {
	t.Parallel()
	w := &world{}
	start, on := w.steps()[0], w.steps()[1]
	timer := logged[rang](w, "timer")
	for want, options := range map[string][]saga.Option{
		"two steps for trip.changed, saga.On and saga.On":    {start, on, on},
		"two steps for trip.begun, saga.Start and saga.On":   {start, saga.On(tripOf[begun], logged[begun](w, ""))},
		"two steps for trip.rang, saga.Timer and saga.Timer": {start, saga.Timer(timer), saga.Timer(timer)},
		"no saga.Start":             {on},
		"a function is nil":         {saga.Start(nil, logged[begun](w, ""))},
		"name it with saga.Queue":   {start, saga.Timer(timer, handlers.Queue("q"))},
		"remove handlers.Dedup":     {start, saga.Timer(timer, handlers.Dedup(dedup.Deduplicated()))},
		"at least a millisecond":    {start, saga.Retention(0)},
		"is InMemory":               {start, saga.Queue("fleeting")},
		"has no name":               {start, saga.Timer(logged[note](w, ""))},
		"it takes an Instance[int]": {start, saga.Timer(func(context.Context, *saga.Instance[int], rang) error { return nil })},
		"give them the same type":   {start, on, saga.Late(func(*changed) string { return "" }, func(context.Context, *instance, *changed) error { return nil })},
	} {
		b := testbus.New(t, bus.Options{Queues: map[string]bus.QueueOptions{"fleeting": {InMemory: true}}})
		b.Register(saga.New[trip]("trip", options...).Handlers()...)
		assert.Regexp(t, `saga trip: .*\Q`+want+`\E`, b.Start(t.Context()))
	}

	twice := testbus.New(t, bus.Options{})
	twice.Register(slices.Repeat(saga.New[trip]("trip", start).Handlers(), 2)...)
	assert.Regexp(t, "saga trip: .* registered twice", twice.Start(t.Context()))

	for _, store := range []durability.Store{nil, struct{ durability.Store }{testbus.SQLite(t)}} {
		b := bus.New(bus.Options{Store: store})
		b.Register(saga.New[trip]("trip", start).Handlers()...)
		assert.ErrorContains(t, b.Start(t.Context()), "saga trip: sagas need the store in PostgreSQL or the one in SQLite")
	}
}

func TestABadIDMakesADeadLetterThatNamesTheSaga(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.start()
		for id, want := range map[string]string{"": "is blank", " \t": "is blank", strings.Repeat("x", 256): "is 256 bytes long", "a\x00": "contains a control"} {
			report := w.publish(begun{id, "1"})
			require.Len(w, report.Dead, 1)
			assert.Empty(w, report.Retried)
			assert.ErrorContains(w, report.Dead[0].Err, "saga trip: the id in trip.begun "+want)
			assert.Equal(w, message.InvalidArgument, codeOf(w.bus.Execute(w.Context(), asked{Trip: id})))
		}
		assert.Empty(w, must(w.admin.Sagas(w.Context(), admin.SagaFilter{}, 1))(w).Instances)
	})
}

func TestAStepThatAsksForTheImpossibleFailsAndNamesTheSaga(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.start()
		w.publish(begun{"a", "1"})
		large := strings.Repeat("x", 1<<20)
		for want, do := range map[string]func(*instance){
			"its state takes 1048":                                 func(s *instance) { s.State.Log = []string{large} },
			"its undos take 1":                                     func(s *instance) { s.Undo(cancel{Act: large}) },
			"its undo saga_test.begun: .* use Publish":             func(s *instance) { s.Undo(begun{}) },
			"its undo <nil>":                                       func(s *instance) { s.Undo(nil) },
			"its undo saga_test.cancel: .* cannot have bus.Ticket": func(s *instance) { s.Undo(cancel{}, bus.Ticket("t")) },
			"its timer saga_test.book: no step takes it":           func(s *instance) { s.After(time.Hour, book{}) },
			"its timer <nil>":                                      func(s *instance) { s.After(time.Hour, nil) },
			"a step called both":                                   func(s *instance) { s.Finish(); s.Abort("") },
		} {
			w.on("try", func(_ context.Context, s *instance) error {
				do(s)
				return nil
			})
			assert.Regexp(w, `saga trip, instance "a": `+want, w.bus.Execute(w.Context(), asked{"a", "try"}))
		}
		w.on("try", func(ctx context.Context, _ *instance) error { return w.bus.Send(ctx, book{}, bus.Unique("u")) })
		assert.ErrorContains(w, w.bus.Execute(w.Context(), asked{"a", "try"}), "a saga's command cannot have")
		assert.Equal(w, []string{"start 1"}, w.load("a").State.Log)
	})
}

func TestStateThatCannotBeDecodedIsNeverOverwritten(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("book", w.booking("1"))
		w.startWith(bus.Options{Retry: []handlers.RetryRule{{Attempts: 2, Delay: time.Millisecond}}}, w.handlers(w.steps()...))
		w.publish(begun{"a", "book"})
		w.exec(`UPDATE {sagas} SET state = $1`, []byte(`{"Log":7}`))

		report := w.publish(changed{"a", "1"})
		require.Len(w, report.Dead, 1)
		assert.ErrorContains(w, report.Dead[0].Err, `saga trip, instance "a": its state is not a saga_test.trip`)
		w.do(func(ctx context.Context) error { return w.admin.AbortSaga(ctx, ref("a"), "broken") })
		assert.Equal(w, []string{"book 1", "cancel -1"}, w.commands())
		assert.JSONEq(w, `{"Log":7}`, string(w.detail("a").State))
	})
}

func TestMembersThatThisBuildDoesNotKnowSurviveItsSave(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.start()
		w.publish(begun{"a", "1"})
		w.exec(`UPDATE {sagas} SET state = $1`, []byte(`{"log":["new"],"Seat":{"Row":12345678901234567890}}`))
		w.publish(changed{"a", "old"})
		assert.Equal(w, `{"Log":["new","on old"],"Seat":{"Row":12345678901234567890}}`, string(w.detail("a").State))
	})
}

type oldChange note

func (oldChange) MessageName() string { return "trip.changed.v0" }

func TestAnUpgradedMessageFindsItsInstance(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("refuse", func(context.Context, *instance) error { return handlers.Permanent(errNo) })
		w.startWith(bus.Options{}, append(w.handlers(w.steps()...), handlers.Upgrade(func(old oldChange) changed { return changed(old) })))
		w.publish(oldChange{"a", "early"}, begun{"a", "0"}, oldChange{"a", "refuse"})
		assert.Equal(w, saga.Snapshot[trip]{ID: "a", Status: saga.Running, State: trip{[]string{"start 0", "on early"}}, Stuck: true}, w.load("a"))
	})
}
