package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/manifest"
)

// missedHeartbeats is how many heartbeats in a row make an instance silent.
const missedHeartbeats = 4

// Snapshot is a roster with its manifests.
type Snapshot struct {
	durability.Roster
	// Manifests are by ID. One that could not be read may be empty.
	Manifests map[string]manifest.Manifest

	// unreadable has an error for each such manifest that this read was the first to meet.
	unreadable []error
}

// Read returns the registry as it is now, for a reader that is no instance.
func Read(ctx context.Context, store durability.Registry) (Snapshot, error) {
	return new(manifestCache).read(ctx, store)
}

// Running reports whether an instance has neither stopped nor fallen silent.
func (s Snapshot) Running(instance durability.Instance) bool {
	return !instance.Stopped && s.Now.Sub(instance.SeenAt) <= missedHeartbeats*instance.HeartbeatInterval
}

// Has reports whether an operation in the instance's manifest still counts, which it does unless an operator has forgotten it.
func (s Snapshot) Has(instance durability.Instance, operation string) bool {
	return instance.SeenAt.After(s.Forgotten[operation])
}

func (s Snapshot) oldestRunning() (id string) {
	if i := slices.IndexFunc(s.Instances, s.Running); i >= 0 {
		return s.Instances[i].ID
	}
	return ""
}

// lastSeenByManifest returns, for each manifest, the instance that had it last.
func (s Snapshot) lastSeenByManifest() map[string]durability.Instance {
	last := map[string]durability.Instance{}
	for _, instance := range s.Instances {
		if !instance.SeenAt.Before(last[instance.ManifestID].SeenAt) {
			last[instance.ManifestID] = instance
		}
	}
	return last
}

// without returns the snapshot as it would be if the instances that were last seen before the cutoff were forgotten.
func (s Snapshot) without(cutoff time.Time) Snapshot {
	s.Instances = slices.DeleteFunc(slices.Clone(s.Instances), func(i durability.Instance) bool { return i.SeenAt.Before(cutoff) })
	return s
}

// manifestCache spares a read the manifests of the one before. An ID's manifest never changes.
type manifestCache struct{ byID map[string]manifest.Manifest }

func (c *manifestCache) read(ctx context.Context, store durability.Registry) (Snapshot, error) {
	roster, err := store.Roster(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	if c.byID == nil {
		c.byID = map[string]manifest.Manifest{}
	}
	snapshot := Snapshot{Roster: roster, Manifests: map[string]manifest.Manifest{}}
	for id, instance := range snapshot.lastSeenByManifest() {
		decoded, cached := c.byID[id]
		if !cached {
			encoded, err := store.InstanceManifest(ctx, id)
			if err != nil {
				return Snapshot{}, err
			}
			if encoded == nil { // its instances were forgotten just now
				continue
			}
			err = json.Unmarshal(encoded, &decoded)
			if err != nil {
				snapshot.unreadable = append(snapshot.unreadable, fmt.Errorf("instance %s: %w", instance.ID, err))
			}
			c.byID[id] = decoded
		}
		snapshot.Manifests[id] = decoded
	}
	c.byID = maps.Clone(snapshot.Manifests)
	return snapshot, nil
}
