package storetest

import (
	"fmt"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
)

var registryTests = map[string]func(queueSuite){
	"an instance is recorded from its start to its stop":          withRegistry(registrySuite.recordsAnInstance),
	"every write to the registry but a heartbeat is a revision":   withRegistry(registrySuite.countsRevisions),
	"forgetting spares an instance that was seen meanwhile":       withRegistry(registrySuite.forgetsOnlyTheUnseen),
	"a handler stays forgotten while an earlier instance remains": withRegistry(registrySuite.forgetsAHandler),
	"an instance that joins during a clean-up keeps its manifest": withRegistry(registrySuite.keepsManifestsInARace),
	"a bookmark keeps the last position of its name":              keepsBookmarks,
}

type registrySuite struct {
	queueSuite
	registry durability.Registry
}

func withRegistry(test func(registrySuite)) func(queueSuite) {
	return func(s queueSuite) {
		registry, ok := ability.Find[durability.Registry](s.store)
		if !ok {
			s.Skip("the store is no durability.Registry")
		}
		test(registrySuite{s, registry})
	}
}

func (s registrySuite) register(id, manifestID string) {
	s.Helper()
	instance := durability.Instance{ID: id, Host: "hôte", Build: "v1 'β'", ManifestID: manifestID, HeartbeatInterval: brief}
	assert.NoError(s, s.registry.RegisterInstance(s.Context(), instance, []byte("manifest "+manifestID)))
}

// roster returns once the store's clock has moved on, so that whatever comes next is later than all in it.
func (s registrySuite) roster() durability.Roster {
	s.Helper()
	roster := must(s.registry.Roster(s.Context()))(s)
	await(s.T, "the clock moves", func() bool { return must(s.registry.Roster(s.Context()))(s).Now.After(roster.Now) })
	return roster
}

func (s registrySuite) recordsAnInstance() {
	assert.Empty(s, s.roster().Instances)
	assert.False(s, must(s.registry.Heartbeat(s.Context(), "z"))(s))
	require.NoError(s, s.registry.StopInstance(s.Context(), "z"))

	s.register("z", "m")
	roster := s.roster()
	require.Len(s, roster.Instances, 1)
	joined := roster.Instances[0]
	assert.Equal(s, durability.Instance{
		ID: "z", Host: "hôte", Build: "v1 'β'", ManifestID: "m", HeartbeatInterval: brief, StartedAt: joined.StartedAt, SeenAt: joined.SeenAt,
	}, joined)
	assert.WithinRange(s, joined.StartedAt, roster.Now.Add(-long), roster.Now)
	assert.Equal(s, []byte("manifest m"), must(s.registry.InstanceManifest(s.Context(), "m"))(s))
	assert.Nil(s, must(s.registry.InstanceManifest(s.Context(), "other"))(s))

	assert.True(s, must(s.registry.Heartbeat(s.Context(), "z"))(s))
	beaten := s.roster().Instances[0]
	assert.True(s, beaten.SeenAt.After(joined.SeenAt))

	require.NoError(s, s.registry.StopInstance(s.Context(), "z"))
	stopped := s.roster().Instances[0]
	assert.True(s, stopped.Stopped && stopped.SeenAt.After(beaten.SeenAt))
	assert.False(s, must(s.registry.Heartbeat(s.Context(), "z"))(s))

	s.register("a", "m")
	s.register("z", "changed")
	instances := s.roster().Instances
	require.Len(s, instances, 2)
	assert.Equal(s, "z", instances[0].ID, "the oldest comes first")
	assert.Equal(s, "changed", instances[0].ManifestID)
	assert.True(s, instances[0].StartedAt.Equal(joined.StartedAt) && !instances[0].Stopped && instances[0].SeenAt.After(stopped.SeenAt))
}

func (s registrySuite) countsRevisions() {
	last := must(s.registry.RegistryRevision(s.Context()))(s)
	revised := func() bool {
		before := last
		last = must(s.registry.RegistryRevision(s.Context()))(s)
		assert.Equal(s, last, s.roster().Revision)
		return last > before
	}
	s.register("a", "m")
	assert.True(s, revised(), "a start")
	must(s.registry.Heartbeat(s.Context(), "a"))(s)
	assert.False(s, revised(), "a heartbeat")
	require.NoError(s, s.registry.StopInstance(s.Context(), "a"))
	assert.True(s, revised(), "a stop")
	require.NoError(s, s.registry.ForgetHandler(s.Context(), "h"))
	assert.True(s, revised(), "a forgotten handler")
	must(s.registry.ForgetInstances(s.Context(), []string{"a"}, s.roster().Now))(s)
	assert.True(s, revised(), "a forgotten instance")
}

func (s registrySuite) forgetsOnlyTheUnseen() {
	s.register("gone", "own")
	s.register("gone too", "shared")
	s.register("back", "shared")
	s.register("unnamed", "shared")
	s.roster()
	cutoff := s.roster().Now
	must(s.registry.Heartbeat(s.Context(), "back"))(s)

	assert.Equal(s, 2, must(s.registry.ForgetInstances(s.Context(), []string{"gone", "gone too", "back", "never there"}, cutoff))(s))
	assert.Len(s, s.roster().Instances, 2)
	assert.Nil(s, must(s.registry.InstanceManifest(s.Context(), "own"))(s))
	assert.NotNil(s, must(s.registry.InstanceManifest(s.Context(), "shared"))(s))
}

func (s registrySuite) forgetsAHandler() {
	s.register("before", "m")
	seen := s.roster().Instances[0].SeenAt
	require.NoError(s, s.registry.ForgetHandler(s.Context(), "h"))
	first := s.roster().Forgotten["h"]
	assert.True(s, first.After(seen))
	require.NoError(s, s.registry.ForgetHandler(s.Context(), "h"))
	assert.True(s, s.roster().Forgotten["h"].After(first))
	s.register("after", "m")

	must(s.registry.ForgetInstances(s.Context(), nil, s.roster().Now))(s)
	assert.Contains(s, s.roster().Forgotten, "h")
	must(s.registry.ForgetInstances(s.Context(), []string{"before"}, s.roster().Now))(s)
	assert.Empty(s, s.roster().Forgotten)
}

func (s registrySuite) keepsManifestsInARace() {
	future := s.roster().Now.Add(long)
	for round := range 20 {
		manifestID := fmt.Sprint("m", round)
		s.register("old", manifestID)
		var both sync.WaitGroup
		both.Go(func() { s.register("new "+manifestID, manifestID) })
		both.Go(func() {
			_, err := s.registry.ForgetInstances(s.Context(), []string{"old"}, future)
			assert.NoError(s, err)
		})
		both.Wait()
		require.NotNil(s, must(s.registry.InstanceManifest(s.Context(), manifestID))(s))
	}
}

func keepsBookmarks(s queueSuite) {
	bookmarks, ok := ability.Find[durability.Bookmarks](s.store)
	if !ok {
		s.Skip("the store is no durability.Bookmarks")
	}
	assert.Nil(s, must(bookmarks.Bookmark(s.Context(), "orders"))(s))
	require.NoError(s, bookmarks.SaveBookmark(s.Context(), "orders", []byte{9, 9, 9}))
	require.NoError(s, bookmarks.SaveBookmark(s.Context(), "Orders", []byte("other")))
	require.NoError(s, bookmarks.SaveBookmark(s.Context(), "orders", []byte{0, 0xff}))
	assert.Equal(s, []byte{0, 0xff}, must(bookmarks.Bookmark(s.Context(), "orders"))(s))
	assert.Equal(s, []byte("other"), must(bookmarks.Bookmark(s.Context(), "Orders"))(s))
}
