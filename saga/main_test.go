package saga_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/bus/bustest"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/saga"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A trip is the saga of these tests. Each message says what its step is to do, as the name of an act.
type trip struct{ Log []string }

type (
	instance = saga.Instance[trip]
	act      func(context.Context, *instance) error

	// note is the body of every message.
	note struct{ Trip, Act string }

	begun   note
	changed note
	asked   note
	rang    note
	nudged  note
	book    note
	cancel  note
)

func (begun) MessageName() string   { return "trip.begun" }
func (changed) MessageName() string { return "trip.changed" }
func (asked) MessageName() string   { return "trip.ask" }
func (rang) MessageName() string    { return "trip.rang" }
func (nudged) MessageName() string  { return "trip.nudged" }
func (book) MessageName() string    { return "room.book" }
func (cancel) MessageName() string  { return "room.cancel" }

type anyNote interface {
	~struct{ Trip, Act string }
}

func tripOf[M anyNote](m M) string { return note(m).Trip }

var errNo = errors.New("no")

// world is a bus with the saga, and handlers for its commands.
type world struct {
	*testing.T
	store durability.Store
	bus   *bustest.Bus
	saga  *saga.Saga[trip]
	admin *admin.Admin

	mu   sync.Mutex
	acts map[string]act
	// failing holds the errors of commands, by their Act, and handled those that succeeded.
	failing map[string]error
	handled []string
}

func onEachStore(t *testing.T, test func(*world)) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) durability.Store{
		"sqlite":   func(t *testing.T) durability.Store { return testbus.SQLite(t) },
		"postgres": func(t *testing.T) durability.Store { return bustest.Postgres(t, testenv.PostgresURL(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newWorld(t, open(t)))
		})
	}
}

func newWorld(t *testing.T, store durability.Store) *world {
	return &world{T: t, store: store, admin: must(admin.New(admin.Options{Store: store}))(t), acts: map[string]act{}, failing: map[string]error{}}
}

// logged returns a step that adds its kind and its act to the state, and then does the act.
func logged[M anyNote](w *world, kind string) func(context.Context, *instance, M) error {
	return func(ctx context.Context, s *instance, m M) error {
		name := note(m).Act
		s.State.Log = append(s.State.Log, strings.TrimSpace(kind+" "+name))
		w.mu.Lock()
		do := w.acts[name]
		w.mu.Unlock()
		if do == nil {
			return nil
		}
		return do(ctx, s)
	}
}

func command[M anyNote](w *world, kind string) handlers.Handler {
	return handlers.Command(func(_ context.Context, m M) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		err := w.failing[note(m).Act]
		if err == nil {
			w.handled = append(w.handled, kind+" "+note(m).Act)
		}
		return err
	})
}

func (w *world) steps() []saga.Option {
	return []saga.Option{
		saga.Start(tripOf[begun], logged[begun](w, "start")),
		saga.On(tripOf[changed], logged[changed](w, "on")),
		saga.On(tripOf[asked], logged[asked](w, "ask"), saga.AsCommand()),
		saga.Timer(logged[rang](w, "timer")),
		saga.Timer(logged[nudged](w, "nudge")),
	}
}

func (w *world) handlers(steps ...saga.Option) handlers.Set {
	w.saga = saga.New[trip]("trip", steps...)
	return append(w.saga.Handlers(), command[book](w, "book"), command[cancel](w, "cancel"))
}

// start runs the usual steps, and more.
func (w *world) start(more ...saga.Option) {
	w.startWith(bus.Options{}, w.handlers(append(w.steps(), more...)...))
}

func (w *world) startWith(options bus.Options, set handlers.Set) {
	options.Store = w.store
	if options.Telemetry.Logger == nil {
		log := &testbus.Log{}
		options.Telemetry.Logger = log.Telemetry().Logger
		w.Cleanup(func() { assert.Empty(w, log.With("level=ERROR")) })
	}
	w.bus = bustest.New(w.T, options, func(*bustest.Bus) handlers.Set { return set })
}

func (w *world) on(name string, do act) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.acts[name] = do
}

func (w *world) fail(command string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failing[command] = err
}

func (w *world) commands() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.handled)
}

func (w *world) do(action func(context.Context) error) bustest.Report {
	w.Helper()
	report := w.bus.Track(action)
	require.NoError(w, report.Err)
	return report
}

// publish waits for each event's effects before the next.
func (w *world) publish(events ...message.Message) (last bustest.Report) {
	w.Helper()
	for _, event := range events {
		last = w.do(func(ctx context.Context) error { return w.bus.Publish(ctx, event) })
	}
	return last
}

func (w *world) load(id string) saga.Snapshot[trip] {
	w.Helper()
	return must(w.saga.Load(w.Context(), w.bus.Bus, id))(w)
}

func ref(id string) admin.SagaRef { return admin.SagaRef{Saga: "trip", ID: id} }

func (w *world) detail(id string) admin.SagaDetail {
	w.Helper()
	return must(w.admin.Saga(w.Context(), ref(id)))(w)
}

func (w *world) history(id string) (kinds []string) {
	w.Helper()
	for _, event := range w.detail(id).History {
		kinds = append(kinds, event.Kind)
	}
	return kinds
}

func (w *world) deadLetters() []admin.DeadLetter {
	w.Helper()
	return must(w.admin.DeadLetters(w.Context(), durability.DeadFilter{}, 1000))(w).Letters
}

func (w *world) replayAll() bustest.Report {
	w.Helper()
	return w.do(func(ctx context.Context) error {
		_, err := w.admin.ReplayDead(ctx, durability.DeadFilter{}, nil)
		return err
	})
}

func (w *world) scheduled() []durability.Entry {
	w.Helper()
	return must(w.store.ScheduledEntries(w.Context(), 1000))(w)
}

// exec runs a statement outside the bus. In it, {sagas} is the table of instances.
func (w *world) exec(statement string, args ...any) {
	w.Helper()
	var err error
	if store, ok := w.store.(*sqlite.Store); ok {
		_, err = store.DB().ExecContext(w.Context(), strings.ReplaceAll(statement, "{sagas}", "gulo_sagas"), args...)
	} else {
		_, err = w.store.(*postgres.Store).Pool().Exec(w.Context(), strings.ReplaceAll(statement, "{sagas}", "sagas"), args...)
	}
	require.NoError(w, err)
}

// write runs a statement in the transaction of ctx's handler.
func (w *world) write(ctx context.Context, statement string) error {
	begin := postgres.SQLTx
	if _, ok := w.store.(*sqlite.Store); ok {
		begin = sqlite.SQLTx
	}
	tx, err := begin(ctx)
	if err == nil {
		_, err = tx.ExecContext(ctx, statement)
	}
	return err
}

func (w *world) count(table string) (n int) {
	w.Helper()
	if store, ok := w.store.(*sqlite.Store); ok {
		require.NoError(w, store.DB().QueryRow(`SELECT count(*) FROM `+table).Scan(&n))
	} else {
		require.NoError(w, w.store.(*postgres.Store).Pool().QueryRow(w.Context(), `SELECT count(*) FROM `+table).Scan(&n))
	}
	return n
}

func finish(_ context.Context, s *instance) error {
	s.Finish()
	return nil
}

func abort(_ context.Context, s *instance) error {
	s.Abort("called off")
	return nil
}

// booking sends a command for each room, with its undo.
func (w *world) booking(rooms ...string) act {
	return func(ctx context.Context, s *instance) (err error) {
		for _, room := range rooms {
			s.Undo(cancel{s.ID, "-" + room})
			err = errors.Join(err, w.bus.Send(ctx, book{s.ID, room}))
		}
		return err
	}
}

func codeOf(err error) message.Code { return message.Public(err).Code }

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}
