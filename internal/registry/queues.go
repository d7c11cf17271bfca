package registry

import (
	"slices"

	"github.com/gulobus/gulo/manifest"
)

// Queue returns a durable queue as the newest instance that has ever worked it had it, or else the zero value.
func (r *Registry) Queue(name string) manifest.Queue {
	snapshot := r.knowledge.Load().snapshot
	for _, b := range snapshot.builds(r.self.ManifestID, snapshot.Now) {
		for _, queue := range b.manifest.Queues {
			if queue.Name == name && queue.Durable && queue.Concurrency > 0 {
				return queue
			}
		}
	}
	return manifest.Queue{}
}

// Paused reports whether an operator has paused a queue, as of the last read.
func (r *Registry) Paused(queue string) bool {
	return r != nil && slices.Contains(r.knowledge.Load().snapshot.Paused, queue)
}
