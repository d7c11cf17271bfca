package admin_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/message"
)

var (
	ann   = message.Caller{Tenant: "acme", ID: "ann"}
	bob   = message.Caller{Tenant: "acme", ID: "bob"}
	other = message.Caller{Tenant: "ann", ID: "acme"}
	loner = message.Caller{ID: "ann"}
)

// onEachClaimStore also runs test with claims in Redis, alone and as a cluster.
func onEachClaimStore(t *testing.T, test func(site, dedup.Store)) {
	onEachStore(t, func(s site) { test(s, s.store) })
	for name, options := range map[string]func(*testing.T) redis.Options{
		"redis": func(t *testing.T) redis.Options {
			return redis.Options{URL: "redis://" + testenv.Redis(t), Prefix: "[shop]*"}
		},
		"redis cluster": func(t *testing.T) redis.Options {
			return redis.Options{URL: "redis://" + testenv.RedisCluster(t)[0], Cluster: true}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store, claims := testbus.SQLite(t), must(redis.Open(options(t)))(t)
			t.Cleanup(func() { assert.NoError(t, claims.Close(context.Background())) })
			test(site{t, store, must(admin.New(admin.Options{Store: store, ClaimStore: claims}))(t)}, claims)
		})
	}
}

func TestAnErasedKeyStillRefusesRepeatsAndOthersKeepTheirReplies(t *testing.T) {
	onEachClaimStore(t, func(s site, claims dedup.Store) {
		var runs atomic.Int32
		began, held := make(chan struct{}), make(chan struct{})
		b := s.start(bus.Options{ClaimStore: claims}, handlers.Request(func(_ context.Context, c chargeCard) (string, error) {
			runs.Add(1)
			switch c.Card {
			case "bad":
				return "", dedup.Keep(message.Errorf(message.FailedPrecondition, "secret"))
			case "slow":
				close(began)
				<-held
			}
			return "secret", nil
		}, handlers.Dedup(dedup.Idempotent(dedup.RejectChangedPayload()))))
		charge := func(caller message.Caller, card string) (string, error) {
			return bus.Invoke[string](message.WithCaller(s.Context(), caller), b, chargeCard{card}, bus.Key(card))
		}
		erase := func(erasure admin.Erasure) admin.Erased { return must(s.admin.Erase(s.Context(), erasure))(s) }
		for _, caller := range []message.Caller{ann, bob, other, loner} {
			must(charge(caller, "good"))(s)
		}
		_, _ = charge(ann, "bad")
		slow := make(chan error, 1)
		go func() {
			_, err := charge(ann, "slow")
			slow <- err
		}()
		testbus.Receive(s, began)

		assert.Equal(s, admin.Erased{Replies: 3, UnderWay: 1}, erase(admin.Erasure{Tenant: "acme", DryRun: true}))
		assert.Equal(s, "secret", must(charge(ann, "good"))(s))
		assert.Equal(s, admin.Erased{Replies: 2, UnderWay: 1}, erase(admin.Erasure{Tenant: "acme", Caller: "ann"}))
		close(held)
		require.NoError(s, testbus.Receive(s, slow))
		assert.Equal(s, admin.Erased{Replies: 1}, erase(admin.Erasure{Tenant: "acme", Caller: "ann"}))

		for card, reason := range map[string]string{"good": "REPLY_UNAVAILABLE", "slow": "REPLY_UNAVAILABLE", "bad": "ERASED"} {
			_, err := charge(ann, card)
			assert.Equal(s, reason, message.Public(err).Reason)
			assert.NotContains(s, err.Error(), "secret")
		}
		for _, caller := range []message.Caller{bob, other, loner} {
			assert.Equal(s, "secret", must(charge(caller, "good"))(s))
		}
		assert.EqualValues(s, 6, runs.Load())
		assert.Contains(s, must(s.admin.FindKey(s.Context(), "bad", 1))(s)[0].ExplainPayload(), "KEY_REUSED")
	})
}

func TestAnErasureTakesOnlyItsOwnersMessagesAndLeavesOneThatRuns(t *testing.T) {
	onEachStore(t, func(s site) {
		ctx := s.Context()
		require.NoError(s, s.admin.Migrate(ctx))
		s.put(s.entry(message.Envelope{ID: "running", Caller: ann}, "waiting"))
		require.Len(s, must(s.store.Fetch(ctx, "mail", 1, time.Hour))(s), 1)
		for _, caller := range []message.Caller{ann, bob, other, loner} {
			envelope := message.Envelope{ID: caller.Tenant + "/" + caller.ID, Caller: caller, Key: strings.Repeat("k", 2000), Body: []byte("\x04acme")}
			s.put(s.entry(envelope, "secret"))
			must(s.admin.ReplayDead(ctx, durability.DeadFilter{Error: "secret"}, nil))(s)
			s.put(s.entry(envelope, "again"))
		}
		annsLetter := must(s.admin.DeadLetters(ctx, durability.DeadFilter{}, 10))(s).Letters[3]
		require.Len(s, must(s.admin.ExplainDead(ctx, annsLetter))(s).Replays, 1)

		assert.Equal(s, admin.Erased{Messages: 2, DeadLetters: 2, UnderWay: 1}, must(s.admin.Erase(ctx, admin.Erasure{Tenant: "acme", DryRun: true}))(s))
		assert.Equal(s, admin.Erased{Messages: 1, DeadLetters: 1}, must(s.admin.Erase(ctx, admin.Erasure{Caller: "ann"}))(s))
		assert.Equal(s, admin.Erased{Messages: 2, DeadLetters: 2, UnderWay: 1}, must(s.admin.Erase(ctx, admin.Erasure{Tenant: "acme"}))(s))
		left := must(s.admin.Queues(ctx))(s)[0]
		assert.Equal(s, []int{1, 1, 1}, []int{left.Running, left.Ready, left.Dead})
		assert.Equal(s, other, testbus.DeadLetters(s, s.store, 1)[0].Caller)
		assert.Empty(s, must(s.admin.ExplainDead(ctx, annsLetter))(s).Replays)

		_, err := s.admin.Erase(ctx, admin.Erasure{})
		assert.Equal(s, message.InvalidArgument, message.Public(err).Code)
		_, err = must(admin.New(admin.Options{Store: s.store, ClaimStore: plainStore{s.store}}))(s).Erase(ctx, admin.Erasure{Tenant: other.Tenant})
		assert.ErrorIs(s, err, admin.ErrUnsupported)
		assert.Equal(s, 1, s.dead())
	})
}

// replayingStore replays every dead letter as soon as the queues have been read.
type replayingStore struct{ durability.Store }

func (s replayingStore) Unwrap() durability.Store { return s.Store }

func (s replayingStore) Inspection() inspect.Store {
	return replayingInspection{inspect.StoreOf(s.Store), s.Store}
}

type replayingInspection struct {
	inspect.Store
	whole durability.Store
}

func (i replayingInspection) Rows(ctx context.Context, query inspect.Query, limit int) ([]inspect.Row, error) {
	rows, err := i.Store.Rows(ctx, query, limit)
	if err == nil && query.Place == inspect.Queued {
		_, err = i.whole.ReplayDead(ctx, durability.DeadFilter{}, 100)
	}
	return rows, err
}

func TestALetterThatIsReplayedDuringAnErasureDoesNotEscapeIt(t *testing.T) {
	onEachStore(t, func(s site) {
		require.NoError(s, s.admin.Migrate(s.Context()))
		s.put(s.entry(message.Envelope{Caller: ann}, "no"))
		must(must(admin.New(admin.Options{Store: replayingStore{s.store}}))(s).Erase(s.Context(), admin.Erasure{Tenant: "acme"}))(s)
		assert.Empty(s, must(s.store.QueueStats(s.Context()))(s))
	})
}
