package main

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/manifest"
)

// join records an instance. With no interval it falls silent at once.
func (s site) join(id, build string, interval time.Duration, operations ...string) {
	s.Helper()
	encoded, err := json.Marshal(manifest.Manifest{Operations: each(operations, func(name string) manifest.Operation {
		return manifest.Operation{Kind: manifest.KindHandler, Name: name}
	})})
	require.NoError(s, err)
	registry, ok := s.store.(durability.Registry)
	require.True(s, ok)
	instance := durability.Instance{ID: id, Host: "pod", Build: build, ManifestID: build, HeartbeatInterval: interval}
	require.NoError(s, registry.RegisterInstance(s.Context(), instance, encoded))
}

func TestInstancesAreListedAndForgotten(t *testing.T) {
	sqlStores.run(t, func(s site) {
		assert.JSONEq(s, `{"instances":[],"builds":[],"handlers":[]}`, s.migrated().says("instances", "--json"))
		s.join("a", "v0", 0, "place", "placed/audit", "placed/fax")
		s.join("b", "v1", time.Hour, "place")
		s.join("c", "v2", time.Hour, "place", "placed/receipt")

		assert.Regexp(s, `(?s)a +pod +v0 +silent.*c +pod +v2 +running.*place +all +v1, v2\n.*placed/fax +none, last seen.*placed/receipt +only 1 of 2 +v2\n`, s.says("instances"))
		assert.Regexp(s, `BUILD +RUNNING +SILENT.*\nv0 +0 +1 .*\nv1 +1 +0 `, s.says("instances"))
		assert.Equal(s, []string{"place", "placed/receipt"}, decoded[admin.Deployment](s, "instances", "list").Instances[2].Handlers)

		assert.Contains(s, s.fails(exitUsage, "instances", "forget", "place", "--yes"), "still running")
		assert.Contains(s, s.fails(exitUsage, "instances", "forget", "b", "--yes"), "still running")
		s.fails(exitUsage, "instances", "forget", "", "--yes")
		s.fails(exitNotFound, "instances", "forget", "nothing", "--yes")
		assert.Contains(s, s.fails(exitDeclined, "instances", "forget", "a"), "placed/fax will get no more")

		assert.Equal(s, "Forgot the handler placed/fax.\n", s.says("instances", "forget", "placed/fax", "--yes"))
		assert.JSONEq(s, `{"instance":"a","handlers":["placed/audit"]}`, s.says("instances", "forget", "a", "--yes", "--json"))
		assert.Len(s, decoded[admin.Deployment](s, "instances").Handlers, 2)
	})
}

func TestTheManifestStatesTheGuaranteesOfEveryInstance(t *testing.T) {
	sqlStores.run(t, func(s site) {
		assert.Contains(s, s.migrated().says("manifest"), "No instance")
		s.join("a", "worker", time.Hour, "place")
		registry, ok := s.store.(durability.Registry)
		require.True(s, ok)
		encoded, err := json.Marshal(manifest.Manifest{Operations: []manifest.Operation{{
			Kind: manifest.KindHTTP, Name: "POST /transfers", Guarantee: manifest.ExactlyOnceWhenSealed,
			Policy: &manifest.Policy{Kind: dedup.KindIdempotent, Window: manifest.Duration(time.Hour)},
		}}})
		require.NoError(s, err)
		require.NoError(s, registry.RegisterInstance(s.Context(), durability.Instance{ID: "b", ManifestID: "web"}, encoded))

		assert.Regexp(s, `POST /transfers +http +idempotent for 1h.* exactly-once-when-sealed\nplace +handler`, s.says("manifest"))
		assert.Len(s, decoded[manifest.Manifest](s, "manifest").Operations, 2)
	})
}
