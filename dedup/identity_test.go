package dedup_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/message"
)

// granting is a store that grants every change, and remembers the last one's ID.
type granting struct {
	dedup.Store
	last dedup.ID
}

func (*granting) PrepareClaims(context.Context) error { return nil }

func (g *granting) WriteClaims(_ context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	g.last = changes[0].ID
	return []dedup.Answer{{Verdict: dedup.Applied}}, nil
}

type request struct {
	tenant, caller, operation, key string
	payload                        byte
}

// identify returns the ID under which a request is claimed, and its handler's downstream key for a charge.
func identify(t require.TestingT, policy dedup.Policy, r request) (id, downstream string) {
	ctx, store := context.Background(), &granting{}
	engine := dedup.NewEngine(store, dedup.EngineOptions{})
	require.NoError(t, engine.Start(ctx))
	defer func() { assert.NoError(t, engine.Stop(ctx)) }()
	guard, err := engine.Guard(dedup.Operation{Name: r.operation}, policy)
	require.NoError(t, err)

	call := dedup.Call{Key: r.key, Fingerprint: func() ([32]byte, error) { return [32]byte{r.payload}, nil }}
	_, err = guard.Do(message.WithCaller(ctx, message.Caller{ID: r.caller, Tenant: r.tenant}), call, func(ctx context.Context) ([]byte, error) {
		downstream = dedup.DownstreamKey(ctx, "charge")
		assert.NotEqual(t, downstream, dedup.DownstreamKey(ctx, "refund"))
		return nil, nil
	})
	require.NoError(t, err)
	return store.last.String(), downstream
}

// These are stored data. If one changes, an upgrade forgets every live key.
func TestIdentitiesAndDownstreamKeysNeverChange(t *testing.T) {
	const prefix = "be2974546978e373"
	anonymous, ann := request{"", "", "orders.place", "key-1", 7}, request{"acme", "ann", "orders.place", "key-1", 7}
	for name, c := range map[string]struct {
		policy         dedup.Policy
		request        request
		id, downstream string
	}{
		"anonymous": {
			dedup.Deduplicated(), anonymous,
			"d6725df99ad716eeb9b87c5b50c76e013d8558c4d46982ace6dc6949ada178b4",
			"ddcda14a98d1dae8ed57eca2bb6263bb03449e5e1453f588784d21a5fbc9a4be",
		},
		"deduplicated": {
			dedup.Deduplicated(), ann,
			"fb2a74e5c35984ec4074306323d0e0a99e63d8bd6d24719b03a43361e9ee8a72",
			"1f0bf4d2a396d43447e872f23be86fbd0896ccd8aa0efc4f8d7da3827a6d660d",
		},
		"changes rejected": {
			dedup.Idempotent(dedup.RejectChangedPayload()), ann,
			"fb2a74e5c35984ec4074306323d0e0a99e63d8bd6d24719b03a43361e9ee8a72",
			"1f0bf4d2a396d43447e872f23be86fbd0896ccd8aa0efc4f8d7da3827a6d660d",
		},
		"idempotent": {
			dedup.Idempotent(), ann,
			"da405272ccaf0e99a2e9bec191cd60d5f801575c0665a47015cee2bce11ef874",
			"1815372a49f0ac3b1ebe2612d32cfe64b1727d5b93fdae64a9a170928325918c",
		},
	} {
		id, downstream := identify(t, c.policy, c.request)
		assert.Equal(t, prefix+c.id, id, name)
		assert.Equal(t, c.downstream, downstream, name)
	}
}

func TestRequestsShareAnIdentityOnlyIfEveryPartIsEqual(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Both are cut from one text, which is where joining the parts would go wrong.
		text := rapid.StringMatching(`[ab]{1,3}`).Draw(t, "text")
		draw := func() request {
			cuts := rapid.SliceOfN(rapid.IntRange(0, len(text)-1), 3, 3).Draw(t, "cuts")
			slices.Sort(cuts)
			return request{text[:cuts[0]], text[cuts[0]:cuts[1]], text[cuts[1]:cuts[2]], text[cuts[2]:], rapid.ByteMax(1).Draw(t, "payload")}
		}
		x, y := draw(), draw()
		xID, xDownstream := identify(t, dedup.Idempotent(), x)
		yID, yDownstream := identify(t, dedup.Idempotent(), y)
		assert.Equal(t, x == y, xID == yID)
		assert.Equal(t, x == y, xDownstream == yDownstream)
	})
}

func TestDownstreamKeysWithoutAClaimOrAMessageAreNeverShared(t *testing.T) {
	first := dedup.DownstreamKey(t.Context(), "charge")
	assert.NotEqual(t, first, dedup.DownstreamKey(t.Context(), "charge"))
}

func TestAScopeKeepsTheKeysOfTheOperationThatItNames(t *testing.T) {
	for _, policy := range []func(...dedup.Option) dedup.Policy{dedup.Deduplicated, idempotent} {
		oldID, oldDownstream := identify(t, policy(), request{"acme", "ann", "POST /orders", "k", 7})
		newID, newDownstream := identify(t, policy(dedup.Scope("POST /orders")), request{"acme", "ann", "POST /v2/orders", "k", 7})
		assert.Equal(t, oldID, newID)
		assert.Equal(t, oldDownstream, newDownstream)
	}
}

func idempotent(options ...dedup.Option) dedup.Policy {
	converted := make([]dedup.IdempotentOption, len(options))
	for i, option := range options {
		converted[i] = option
	}
	return dedup.Idempotent(converted...)
}

func TestABlankScopeIsRefused(t *testing.T) {
	for _, name := range []string{"", " "} {
		_, err := dedup.NewEngine(&granting{}, dedup.EngineOptions{}).Guard(dedup.Operation{Name: "pay"}, dedup.Deduplicated(dedup.Scope(name)))
		require.ErrorContains(t, err, "dedup.Scope is blank")
	}
}

func TestAcrossCallersLeavesOutTheCallerAndKeepsTheTenant(t *testing.T) {
	shared := dedup.Deduplicated(dedup.AcrossCallers())
	ann, _ := identify(t, shared, request{"acme", "ann", "orders.place", "key-1", 7})
	bob, _ := identify(t, shared, request{"acme", "bob", "orders.place", "key-1", 7})
	otherTenant, _ := identify(t, shared, request{"zenith", "ann", "orders.place", "key-1", 7})
	anonymous, _ := identify(t, dedup.Deduplicated(), request{"acme", "", "orders.place", "key-1", 7})
	assert.Equal(t, "be2974546978e373"+"da951224827335f3cd9c011f5ede455a34acd3e9fe284be8962a3cf7bb5e026d", ann, "this is stored data")
	assert.Equal(t, ann, bob)
	assert.NotEqual(t, ann, otherTenant)
	assert.NotEqual(t, ann, anonymous)
}
