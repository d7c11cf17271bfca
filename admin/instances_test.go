package admin_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
)

func handling(operations ...string) (served manifest.Manifest) {
	for _, name := range operations {
		served.Operations = append(served.Operations, manifest.Operation{Kind: manifest.KindHandler, Name: name, Queue: "default"})
	}
	return served
}

func (s site) registry() durability.Registry {
	registry, ok := s.store.(durability.Registry)
	require.True(s, ok)
	return registry
}

// join records an instance as a start does. With a brief interval it falls silent at once.
func (s site) join(id, build string, interval time.Duration, served manifest.Manifest) {
	s.Helper()
	require.NoError(s, s.admin.Migrate(s.Context(), durability.Envelopes))
	encoded := must(json.Marshal(served))(s)
	require.NoError(s, s.store.SaveManifest(s.Context(), encoded))
	instance := durability.Instance{ID: id, Build: build, ManifestID: build, HeartbeatInterval: interval}
	require.NoError(s, s.registry().RegisterInstance(s.Context(), instance, encoded))
}

func (s site) handlerStates() map[string]admin.HandlerState {
	s.Helper()
	states := map[string]admin.HandlerState{}
	for _, handler := range must(s.admin.Deployment(s.Context()))(s).Handlers {
		states[handler.Operation] = handler.State
	}
	return states
}

func TestTheDeploymentSaysWhoHasEachHandler(t *testing.T) {
	onEachStore(t, func(s site) {
		retiring := handling("place", "new")
		retiring.Retired = []string{"retired"}
		s.join("a", "v0", time.Hour, handling("place", "dropped", "retired"))
		require.NoError(s, s.registry().StopInstance(s.Context(), "a"))
		s.join("b", "crashed", 0, handling("place"))
		s.join("c", "v1", time.Hour, handling("place"))
		s.join("d", "v2", time.Hour, retiring)

		assert.Equal(s, map[string]admin.HandlerState{"place": admin.HandlerOnAll, "new": admin.HandlerOnSome, "dropped": admin.HandlerOnNone, "retired": admin.HandlerRetired}, s.handlerStates())
		deployment := must(s.admin.Deployment(s.Context()))(s)
		assert.Equal(s, []string{"v1", "v2"}, must(deployment.Handler("place"))(s).Builds)
		for id, state := range map[string]admin.InstanceState{"a": admin.InstanceStopped, "b": admin.InstanceSilent, "c": admin.InstanceRunning} {
			assert.Equal(s, state, must(deployment.Instance(id))(s).State)
		}
		assert.Equal(s, []string{"dropped", "retired"}, deployment.OnlyOn("a"))
	})
}

func TestTheDeploymentSumsUpEachBuild(t *testing.T) {
	onEachStore(t, func(s site) {
		s.join("a", "v1", time.Hour, handling("place"))
		require.NoError(s, s.registry().StopInstance(s.Context(), "a"))
		s.join("b", "v2", time.Hour, handling("place"))
		s.join("c", "v1", 0, handling("place"))
		s.join("d", "v2", time.Hour, handling("place"))

		deployment := must(s.admin.Deployment(s.Context()))(s)
		instance := func(id string) admin.Instance { return must(deployment.Instance(id))(s) }
		assert.Equal(s, []admin.Build{
			{Name: "v1", Silent: 1, StartedAt: instance("a").StartedAt, SeenAt: instance("c").SeenAt},
			{Name: "v2", Running: 2, StartedAt: instance("b").StartedAt, SeenAt: instance("d").SeenAt},
		}, deployment.Builds)
	})
}

func TestOnlyWhatIsGoneCanBeForgotten(t *testing.T) {
	onEachStore(t, func(s site) {
		s.join("old", "v1", 0, handling("place", "receipt", "audit"))
		s.join("new", "v2", time.Hour, handling("place"))

		assert.Equal(s, message.InvalidArgument, message.Public(s.admin.ForgetHandler(s.Context(), "place")).Code)
		assert.Equal(s, message.InvalidArgument, message.Public(s.admin.ForgetInstance(s.Context(), "new")).Code)
		assert.ErrorIs(s, s.admin.ForgetHandler(s.Context(), "plaice"), admin.ErrNotFound)
		assert.ErrorIs(s, s.admin.ForgetInstance(s.Context(), "nobody"), admin.ErrNotFound)

		require.NoError(s, s.admin.ForgetHandler(s.Context(), "receipt"))
		assert.Equal(s, map[string]admin.HandlerState{"place": admin.HandlerOnAll, "audit": admin.HandlerOnNone}, s.handlerStates())
		require.NoError(s, s.admin.ForgetInstance(s.Context(), "old"))
		assert.Equal(s, map[string]admin.HandlerState{"place": admin.HandlerOnAll}, s.handlerStates())
	})
}

func TestAStartDoesNotEraseTheOthersSchedulesAndManifest(t *testing.T) {
	onEachStore(t, func(s site) {
		schedules := func() (crons []string) {
			for _, schedule := range must(s.admin.Schedules(s.Context()))(s) {
				crons = append(crons, schedule.Name+" "+schedule.Cron)
			}
			return crons
		}
		worker, web := handling("mail"), handling("place")
		worker.Schedules = []manifest.Schedule{{Name: "digest", Cron: "@daily"}, {Name: "shared", Cron: "@daily"}}
		worker.Queues = []manifest.Queue{{Name: "mail", Durable: true, Concurrency: 4}}
		web.Schedules = []manifest.Schedule{{Name: "shared", Cron: "@hourly"}}
		web.Queues = []manifest.Queue{{Name: "mail", Durable: true}}
		s.join("a", "worker", time.Hour, worker)
		s.join("b", "web", time.Hour, web)

		served := must(s.admin.Manifest(s.Context()))(s)
		assert.Equal(s, handling("mail", "place").Operations, served.Operations)
		assert.Equal(s, worker.Queues, served.Queues)
		assert.Equal(s, []string{"digest @daily", "shared @hourly"}, schedules())

		require.NoError(s, s.registry().StopInstance(s.Context(), "b"))
		assert.Equal(s, []string{"digest @daily", "shared @daily"}, schedules(), "a stopped instance fires nothing")

		require.NoError(s, s.store.SaveManifest(s.Context(), []byte(`{"schedules":[{"name":"released","cron":"@weekly"}]}`)))
		assert.Equal(s, []string{"digest @daily", "released @weekly", "shared @daily"}, schedules())
	})
}
