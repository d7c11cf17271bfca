package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/gulobus/gulo/internal/registry"
	"github.com/gulobus/gulo/manifest"
)

// silenceShown is how long a silent instance's manifest stays in view, so that an outage does not empty it.
const silenceShown = 5 * time.Minute

// Manifest returns what the running instances serve between them. Where two
// differ about a name, the one that started later is shown. If none runs, or the
// store has no registry, it is the manifest of the instance that started last, and empty if none has.
func (a *Admin) Manifest(ctx context.Context) (manifest.Manifest, error) {
	_, snapshot, err := a.readRegistry(ctx)
	if err != nil && !errors.Is(err, ErrNoRegistry) {
		return manifest.Manifest{}, err
	}
	last, err := a.lastManifest(ctx)
	if err != nil {
		return manifest.Manifest{}, err
	}
	served := servedManifests(snapshot)
	if len(served) == 0 {
		return last, nil
	}
	for _, registered := range snapshot.Manifests {
		if reflect.DeepEqual(registered, last) {
			return merge(served), nil
		}
	}
	// An instance of the first release leaves no other trace.
	return merge(append(served, last)), nil
}

func (a *Admin) lastManifest(ctx context.Context) (last manifest.Manifest, err error) {
	stored, err := a.store.Manifest(ctx)
	if err == nil && len(stored) > 0 {
		err = json.Unmarshal(stored, &last)
	}
	if err != nil {
		return manifest.Manifest{}, fmt.Errorf("read the manifest: %w", err)
	}
	return last, nil
}

// servedManifests returns each manifest that is in use once, newest first.
func servedManifests(snapshot registry.Snapshot) (served []manifest.Manifest) {
	taken := map[string]bool{}
	for _, instance := range slices.Backward(snapshot.Instances) {
		if !instance.Stopped && snapshot.Now.Sub(instance.SeenAt) <= silenceShown && !taken[instance.ManifestID] {
			taken[instance.ManifestID] = true
			served = append(served, snapshot.Manifests[instance.ManifestID])
		}
	}
	return served
}

// merge prefers earlier manifests, but an instance that works a queue to one that only sends to it.
func merge(manifests []manifest.Manifest) manifest.Manifest {
	merged := manifests[0]
	for _, other := range manifests[1:] {
		merged.Operations = union(merged.Operations, other.Operations, func(x, y manifest.Operation) int {
			return cmp.Or(cmp.Compare(x.Name, y.Name), cmp.Compare(x.Kind, y.Kind))
		})
		merged.Schedules = union(merged.Schedules, other.Schedules, func(x, y manifest.Schedule) int { return cmp.Compare(x.Name, y.Name) })
		merged.Retired = union(merged.Retired, other.Retired, cmp.Compare)
		merged.Relays = union(merged.Relays, other.Relays, cmp.Compare)

		byName := func(x, y manifest.Queue) int { return cmp.Compare(x.Name, y.Name) }
		worked := slices.DeleteFunc(slices.Concat(merged.Queues, other.Queues), func(q manifest.Queue) bool { return q.Concurrency == 0 })
		merged.Queues = union(worked, slices.Concat(merged.Queues, other.Queues), byName)
	}
	return merged
}

// union sorts two lists into one, and keeps the first of those that compare equal. It is never nil.
func union[T any](first, second []T, compare func(x, y T) int) []T {
	all := append(append([]T{}, first...), second...)
	slices.SortStableFunc(all, compare)
	return slices.CompactFunc(all, func(x, y T) bool { return compare(x, y) == 0 })
}
