package bus_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
)

func TestALostAnswerLeavesOneEffectAndNoStuckKey(t *testing.T) {
	t.Parallel()
	const key, reply = "the claim's key", "the sealed reply"
	for name, c := range map[string]struct {
		lost          string
		transactional bool
		policy        []dedup.IdempotentOption
	}{
		"to the claim":                 {key, true, nil},
		"to an at-most-once claim":     {key, true, []dedup.IdempotentOption{dedup.AtMostOnce()}},
		"to COMMIT":                    {reply, true, nil},
		"to an at-most-once COMMIT":    {reply, true, []dedup.IdempotentOption{dedup.AtMostOnce()}},
		"to the COMMIT of sends alone": {reply, false, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newPostgres(t)
			store, proxy := db.openThroughProxy()
			var runs atomic.Int64
			options := []handlers.Option{idempotent(c.policy...)}
			if c.transactional {
				options = append(options, handlers.Transactional())
			}
			// The lease outlasts the test's patience, so only a release can free the key.
			b := db.newBus(bus.Options{Store: store, Durability: durability.Options{Lease: time.Hour}})
			start(t, b,
				handlers.Command(func(ctx context.Context, _ job) error { return db.write(ctx, "sent") }, handlers.Transactional()),
				handlers.Request(func(ctx context.Context, _ order) (_ string, err error) {
					if runs.Add(1); c.transactional {
						err = db.write(ctx, "written")
					}
					return reply, errors.Join(err, b.Send(ctx, job{}))
				}, options...))

			dropped := proxy.DropAnswerTo([]byte(c.lost))
			_, err := place(t.Context(), b, key)
			receive(t, dropped)
			require.ErrorIs(t, err, dedup.ErrStoreUnavailable)
			requireReply(t, reply, b, key)
			db.awaitNo("envelopes")
			assert.EqualValues(t, 1, runs.Load())
			assert.Equal(t, 1, db.count("effects WHERE name = 'sent'"))
			assert.Equal(t, c.transactional, db.count("effects WHERE name = 'written'") == 1)
		})
	}
}

func TestALostAnswerToABareCompletionStillGivesTheCallerItsReply(t *testing.T) {
	t.Parallel()
	db := newPostgres(t)
	store, proxy := db.openThroughProxy()
	var runs journal[order]
	b := db.instanceWith(bus.Options{Store: store}, handlers.Request(func(ctx context.Context, o order) (string, error) {
		return "the stored reply", runs.handle(ctx, o)
	}, idempotent()))

	dropped := proxy.DropAnswerTo([]byte("the stored reply"))
	_, err := place(t.Context(), b, "k")
	require.NoError(t, err)
	receive(t, dropped)
	requireReply(t, "the stored reply", b, "k")
	assert.Len(t, runs.all(), 1)
}

func TestALostAnswerToAWorkersCommitLeavesOneEffect(t *testing.T) {
	t.Parallel()
	db := newPostgres(t)
	store, proxy := db.openThroughProxy()
	b := db.newBus(bus.Options{Store: store})
	dropped := proxy.DropAnswerTo([]byte("sent with the commit"))
	start(t, b,
		handlers.Command(func(ctx context.Context, _ job) error {
			return errors.Join(db.write(ctx, "first"), b.Send(ctx, charge{"sent with the commit"}))
		}, handlers.Transactional()),
		handlers.Command(func(ctx context.Context, _ charge) error { return db.write(ctx, "second") }, handlers.Transactional()))

	require.NoError(t, b.Send(t.Context(), job{}))
	receive(t, dropped)
	db.awaitNo("envelopes")
	assert.Equal(t, []string{"first", "second"}, db.effects())
}

// overtaken is a real store whose first write fails for its caller, and arrives after the second.
type overtaken struct {
	durability.Store
	arrived chan struct{}

	mu     sync.Mutex
	writes int
	first  []dedup.Change
}

func (o *overtaken) WriteClaims(ctx context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.writes++; o.writes == 1 {
		o.first = changes
		return nil, context.DeadlineExceeded
	}
	answers, err := o.Store.WriteClaims(ctx, changes)
	if o.writes == 2 {
		defer close(o.arrived)
		_, late := o.Store.WriteClaims(ctx, o.first)
		err = errors.Join(err, late)
	}
	return answers, err
}

// Left alone, an AtMostOnce claim would answer OUTCOME_UNKNOWN for a whole window, though nothing ran.
func TestAClaimThatArrivesAfterItsReleaseIsStillReleased(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		store := &overtaken{Store: db.open(), arrived: make(chan struct{})}
		b := db.instanceWith(bus.Options{Store: store, Durability: durability.Options{Lease: time.Hour}},
			handlers.Request(new(counter).handle, idempotent(dedup.AtMostOnce())))
		_, err := place(t.Context(), b, "k")
		require.ErrorIs(t, err, dedup.ErrStoreUnavailable)
		receive(t, store.arrived)
		requireReply(t, "1", b, "k")
	})
}

// stumbling is a real SQLite store that fails the first claim made outside a transaction.
type stumbling struct {
	*sqlite.Store
	stumbled, released atomic.Bool
}

func (s *stumbling) WriteClaims(ctx context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	if changes[0].Action == dedup.ActionClaim && !s.InTransaction(ctx) && !s.stumbled.Swap(true) {
		return nil, errors.New("the disk stumbled")
	}
	if slices.ContainsFunc(changes, func(c dedup.Change) bool { return c.Action == dedup.ActionRelease }) {
		s.released.Store(true)
	}
	return s.Store.WriteClaims(ctx, changes)
}

func TestAKeptFailureOutlivesItsRollbackThoughTheStoreThenFailsOnce(t *testing.T) {
	t.Parallel()
	db := newSQLite(t)
	store, declined := &stumbling{Store: db.openSQLite()}, errors.New("charged, and then declined")
	b := db.newBus(bus.Options{Store: store})
	var runs atomic.Int64
	start(t, b,
		handlers.Command(func(ctx context.Context, _ job) error {
			return errors.Join(db.write(ctx, "outer"), b.Execute(ctx, charge{}, bus.Key("k")))
		}, handlers.Transactional()),
		handlers.Command(func(context.Context, charge) error {
			runs.Add(1)
			return dedup.Keep(declined)
		}, handlers.Dedup(dedup.Deduplicated())))

	require.ErrorIs(t, b.Execute(t.Context(), job{}), declined)
	require.True(t, store.stumbled.Load())
	require.Error(t, retried(func() error { return b.Execute(t.Context(), charge{}, bus.Key("k")) }))
	assert.EqualValues(t, 1, runs.Load())
	require.NoError(t, stop(b, patience))
	assert.False(t, store.released.Load(), "a release could overtake the settlement")
}
