package dedup_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

var errReadOnly = errors.New("cannot execute UPDATE in a read-only transaction")

func TestFinishingIsRetriedThroughAnOutageShorterThanTheLease(t *testing.T) {
	for name, outage := range map[string]interceptor{
		"each change fails": func(changes []dedup.Change) ([]dedup.Answer, error) {
			return slices.Repeat([]dedup.Answer{{Err: errReadOnly}}, len(changes)), nil
		},
		"each batch fails":    func([]dedup.Change) ([]dedup.Answer, error) { return nil, errReadOnly },
		"the store panics":    func([]dedup.Change) ([]dedup.Answer, error) { panic("a bug") },
		"answers are missing": func([]dedup.Change) ([]dedup.Answer, error) { return []dedup.Answer{}, nil },
	} {
		t.Run(name, func(t *testing.T) {
			// The window is shorter than the outage, and counts only from the settlement.
			twoInstances(t, dedup.Idempotent(dedup.Window(time.Second)), func(t *testing.T, other *dedup.Guard, p process, guard *dedup.Guard) {
				succeeding, succeeded := running(t, guard, "succeeds", "first", nil)
				failing, _ := running(t, guard, "fails", "", errors.New("declined"))
				slow, _ := running(t, guard, "slow", "first", nil)
				p.link.with(outage)
				succeeding.open()
				failing.open()
				require.NoError(t, (<-succeeded).err)
				require.ErrorIs(t, call(t.Context(), guard, "new", succeed).err, dedup.ErrStoreUnavailable)
				time.Sleep(25 * time.Second)
				require.ErrorIs(t, call(t.Context(), other, "succeeds", succeed).err, dedup.ErrInFlight)

				p.link.mend()
				time.Sleep(time.Second)
				assert.Equal(t, "first", string(call(t.Context(), other, "succeeds", succeed).Reply))
				assert.Equal(t, "second", string(call(t.Context(), other, "fails", replying("second")).Reply))
				assert.Equal(t, "second", string(call(t.Context(), guard, "new", replying("second")).Reply))
				time.Sleep(time.Minute)
				require.ErrorIs(t, call(t.Context(), other, "slow", succeed).err, dedup.ErrInFlight)
				slow.open()
			})
		})
	}
}

func TestAReplySurvivesAReadOnlySpellOfPostgreSQL(t *testing.T) {
	ctx, url := t.Context(), testenv.PostgresDatabase(t)
	store, err := postgres.Open(postgres.Options{URL: url, DisableListen: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
	operator, err := pgx.Connect(ctx, url)
	require.NoError(t, err)
	defer operator.Close(ctx)
	setReadOnly := func(value string) {
		_, err := operator.Exec(ctx, `ALTER DATABASE `+operator.Config().Database+` SET default_transaction_read_only = `+value)
		require.NoError(t, err)
	}
	p := start(t, store, dedup.EngineOptions{Lease: 5 * patience})
	guard := p.guard(t, dedup.Idempotent())
	original, ended := running(t, guard, "k", "first", nil)

	setReadOnly("on")
	_, err = operator.Exec(ctx, `SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()`)
	require.NoError(t, err)
	var tries atomic.Int32
	p.link.with(func([]dedup.Change) ([]dedup.Answer, error) { tries.Add(1); return nil, nil })
	original.open()
	require.NoError(t, receive(t, ended).err)
	eventually(t, func() bool { return tries.Load() >= 6 }, "the settlement is tried again")

	setReadOnly("off")
	eventually(t, func() bool { return string(call(ctx, guard, "k", replying("second")).Reply) == "first" }, "the reply is stored")
}

func TestAReplyThatTheStoreRefusesIsDroppedAloneAndItsKeyKept(t *testing.T) {
	twoInstances(t, dedup.Idempotent(), func(t *testing.T, other *dedup.Guard, p process, guard *dedup.Guard) {
		bad, _ := running(t, guard, "bad", "poison", nil)
		good, _ := running(t, guard, "good", "fine", nil)
		p.link.cut()
		bad.open()
		good.open()
		time.Sleep(time.Second)
		p.link.with(func(changes []dedup.Change) ([]dedup.Answer, error) {
			if slices.ContainsFunc(changes, func(c dedup.Change) bool { return string(c.Reply) == "poison" }) {
				return nil, errors.New("the value is too large")
			}
			return nil, nil
		})
		time.Sleep(29 * time.Second)
		require.ErrorIs(t, call(t.Context(), other, "bad", succeed).err, dedup.ErrReplyUnavailable)
		assert.Equal(t, "fine", string(call(t.Context(), other, "good", succeed).Reply))
	})
}

func TestLargeRepliesAreWrittenAndReadInSmallBatchesAndAFullBacklogStartsNoWork(t *testing.T) {
	twoInstances(t, dedup.Idempotent(), func(t *testing.T, _ *dedup.Guard, p process, guard *dedup.Guard) {
		const replies = 70
		reply, gates := strings.Repeat("x", 1<<20), make([]*gate, replies)
		for i := range gates {
			gates[i], _ = running(t, guard, fmt.Sprint(i), reply, nil)
		}
		var refusing, tooLarge atomic.Bool
		refusing.Store(true)
		p.link.with(func(changes []dedup.Change) ([]dedup.Answer, error) {
			if len(changes) > 4 {
				tooLarge.Store(true)
			}
			if refusing.Load() && changes[0].Action == dedup.ActionSettle {
				return nil, errors.New("the disk is full")
			}
			time.Sleep(time.Millisecond) // so that callers gather
			return nil, nil
		})
		for _, g := range gates {
			g.open()
		}
		time.Sleep(time.Second)
		require.ErrorIs(t, call(t.Context(), guard, "new", succeed).err, dedup.ErrStoreUnavailable)

		refusing.Store(false)
		time.Sleep(time.Second)
		var repeats sync.WaitGroup
		for i := range replies {
			repeats.Go(func() { assert.Len(t, call(t.Context(), guard, fmt.Sprint(i), succeed).Reply, len(reply)) })
		}
		repeats.Wait()
		require.NoError(t, call(t.Context(), guard, "new", succeed).err)
		assert.False(t, tooLarge.Load(), "a batch held more than 4 MiB")
	})
}
