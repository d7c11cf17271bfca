package bus_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
)

func invoke(ctx context.Context, b *bus.Bus, msg message.Message, options ...bus.InvokeOption) error {
	_, err := bus.Invoke[string](ctx, b, msg, options...)
	return err
}

func TestNestedCallsFromManyGoroutinesEachCommitWholeOrNotAtAll(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var (
			b    *bus.Bus
			jobs journal[job]
		)
		b = db.instance(handlers.Command(jobs.handle),
			handlers.Request(func(ctx context.Context, c charge) (string, error) {
				err := errors.Join(db.write(ctx, c.Card+" first"), b.Send(ctx, job{c.Card}), db.write(ctx, c.Card+" second"))
				if err == nil && strings.HasPrefix(c.Card, "bad") {
					err = errBoom
				}
				return "", err
			}, handlers.Transactional()),
			handlers.Request(func(ctx context.Context, _ order) (string, error) {
				errs := atOnce(20, func(i int) error { return invoke(ctx, b, charge{fmt.Sprint([]string{"good", "bad"}[i%2], i)}) })
				return "", errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, errBoom) })...)
			}, handlers.Transactional()))

		require.NoError(t, invoke(t.Context(), b, order{}))
		var writes []string
		var sends []job
		for i := 0; i < 20; i += 2 {
			card := fmt.Sprint("good", i)
			writes, sends = append(writes, card+" first", card+" second"), append(sends, job{card})
		}
		assert.ElementsMatch(t, writes, db.effects())
		db.awaitNo("envelopes")
		assert.ElementsMatch(t, sends, jobs.all())
	})
}

func TestAHandlerThatReturnsBeforeItsNestedCallCommitsNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var (
			b     *bus.Bus
			inner <-chan error
		)
		halfway := newGate(t)
		b = db.instance(
			handlers.Request(func(ctx context.Context, _ charge) (string, error) {
				err := db.write(ctx, "inner first")
				halfway.pass()
				return "", errors.Join(err, db.write(ctx, "inner second"))
			}, handlers.Transactional()),
			handlers.Request(func(ctx context.Context, _ order) (string, error) {
				err := db.write(ctx, "outer")
				inner = inBackground(func() error { return invoke(ctx, b, charge{}) })
				<-halfway.entered
				return "", err
			}, handlers.Transactional(), idempotent()))

		_, err := place(t.Context(), b, "k")
		require.ErrorContains(t, err, "still writing")
		halfway.open()
		require.Error(t, receive(t, inner))
		assert.Empty(t, db.effects())
		assert.Zero(t, db.count("claims"), "the key is free")
	})
}

func TestANestedFailureNeverSilentlyUndoesWhatItsCallerWroteMeanwhile(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var b *bus.Bus
		halfway := newGate(t)
		b = db.instance(
			handlers.Request(func(ctx context.Context, _ charge) (string, error) {
				err := db.write(ctx, "inner")
				halfway.pass()
				return "", errors.Join(err, errBoom)
			}, handlers.Transactional()),
			handlers.Request(func(ctx context.Context, _ order) (string, error) {
				before := db.write(ctx, "before")
				inner := inBackground(func() error { return invoke(ctx, b, charge{}) })
				<-halfway.entered
				meanwhile := db.write(ctx, "meanwhile")
				halfway.open()
				assert.Error(t, <-inner)
				return "", errors.Join(before, meanwhile)
			}, handlers.Transactional()))

		require.ErrorContains(t, invoke(t.Context(), b, order{}), "wait for a handler that you invoke")
		assert.Empty(t, db.effects())
	})
}

func TestAContextKeptAfterItsHandlerHasNoTransaction(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var kept context.Context
		b := db.instance(
			handlers.Request(func(ctx context.Context, _ charge) (string, error) { return "", db.write(ctx, "later call") }, handlers.Transactional()),
			handlers.Request(func(ctx context.Context, o order) (string, error) {
				kept = ctx
				return "", errors.Join(db.write(ctx, o.SKU), map[string]error{"failed": errBoom}[o.SKU])
			}, handlers.Transactional()))

		require.ErrorIs(t, invoke(t.Context(), b, order{SKU: "failed"}), errBoom)
		require.ErrorContains(t, db.write(kept, "late"), "has ended")
		require.ErrorContains(t, invoke(kept, b, charge{}), "has ended")

		require.NoError(t, invoke(t.Context(), b, order{SKU: "succeeded"}))
		require.ErrorContains(t, db.write(kept, "late"), "has ended")
		require.NoError(t, invoke(kept, b, charge{}), "after a success it is a call of its own")
		assert.Equal(t, []string{"later call", "succeeded"}, db.effects())
	})
}

// touchy panics in the hook that it names.
type touchy struct{ In string }

func (touchy) MessageName() string { return "touchy" }

func (m touchy) at(hook string) {
	if m.In == hook {
		panic("secret " + hook)
	}
}

func (m touchy) Validate() error { m.at("validate"); return nil }

func TestAPanicInAnyHookFailsOnlyItsCallAndCommitsNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		around := func(next handlers.Func) handlers.Func {
			return func(ctx context.Context, msg message.Message) (handlers.Reply, error) {
				msg.(touchy).at("before")
				reply, err := next(ctx, msg)
				msg.(touchy).at("after")
				return reply, err
			}
		}
		var log logbook
		options := bus.Options{Retry: []handlers.RetryRule{{Attempts: 1}}}
		options.Telemetry.Logger = log.logger()
		b := db.instanceWith(options, handlers.Command(func(ctx context.Context, m touchy) error {
			err := db.write(ctx, m.In)
			m.at("handler")
			if m.In == "rule" {
				return errBoom
			}
			return err
		}, handlers.Transactional(), handlers.Use(around),
			handlers.Authorize(func(_ context.Context, m touchy) error { m.at("authorize"); return nil }),
			handlers.Dedup(dedup.Deduplicated(dedup.KeyFrom(func(m touchy) string { m.at("key"); return m.In }))),
			handlers.Retry(handlers.RetryRule{Attempts: 1, When: func(err error) bool {
				if errors.Is(err, errBoom) {
					panic("secret rule")
				}
				return false
			}})))

		for _, hook := range []string{"validate", "authorize", "key", "before", "handler", "after"} {
			err := b.Execute(t.Context(), touchy{hook})
			require.Error(t, err, hook)
			assert.Equal(t, message.Internal, message.Public(err).Code, hook)
			assert.NotContains(t, message.Public(err).Text, "secret", hook)
			assert.Contains(t, log.String(), "secret "+hook)
		}
		assert.Zero(t, db.count("claims"))

		queued := []string{"authorize", "key", "before", "handler", "after", "rule"}
		for _, hook := range append(queued, "none") {
			require.NoError(t, b.Send(t.Context(), touchy{hook}))
		}
		testbus.Eventually(t, "a failed attempt of each", func() bool {
			return db.count("dead_letters")+db.count("envelopes WHERE attempts > 0") == len(queued) && len(db.effects()) > 0
		})
		assert.Equal(t, []string{"none"}, db.effects())
	})
}

func TestABusThatIsNotRunningRefusesEveryCall(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var runs atomic.Int64
		b := db.newBus(bus.Options{})
		b.Register(handlers.Command(ignore[job]), handlers.Event("mail", ignore[placed]),
			handlers.Request(func(context.Context, order) (string, error) { runs.Add(1); return "", nil }))
		requireRefusals := func() {
			_, canceling := b.Cancel(t.Context(), "ticket")
			for _, err := range []error{invoke(t.Context(), b, order{}), b.Send(t.Context(), job{}), b.Publish(t.Context(), placed{}), canceling} {
				require.Error(t, err)
				assert.Equal(t, message.Unavailable, message.Public(err).Code)
			}
			assert.False(t, b.Health(t.Context()).Ready)
		}

		requireRefusals()
		require.NoError(t, b.Start(t.Context()))
		require.Error(t, b.Start(t.Context()))
		require.NoError(t, errors.Join(atOnce(3, func(int) error { return stop(b, 10*time.Second) })...))
		requireRefusals()
		require.Error(t, b.Start(t.Context()))
		assert.Zero(t, runs.Load())
		assert.Zero(t, db.count("envelopes"))
	})
}

func TestATransactionalHandlerThatWritesElsewhereIsWarnedOfOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var log logbook
		var options bus.Options
		options.Telemetry.Logger = log.logger()
		b := db.instanceWith(options,
			handlers.Request(func(context.Context, order) (string, error) { return "", nil }, handlers.Transactional()),
			handlers.Request(func(ctx context.Context, _ charge) (string, error) { return "", db.write(ctx, "charge") }, handlers.Transactional()))
		for range 3 {
			require.NoError(t, errors.Join(invoke(t.Context(), b, order{}), invoke(t.Context(), b, charge{})))
		}
		warnings := log.lines("without using its transaction")
		require.Len(t, warnings, 1)
		assert.Contains(t, warnings[0], "orders.place")
	})
}
