package durability

import (
	"context"
	"time"
)

// Registry is a [Store] in which running programs, called instances, record
// themselves, so that two builds can share it during a deploy. Without it, each
// instance knows only its own handlers.
//
// Every time is the store's. Every method wraps [ErrNeedsMigration] on a schema that is too old.
type Registry interface {
	// RegisterInstance records an instance as running and seen now, and keeps its
	// manifest under its ManifestID. It ignores the instance's times and Stopped.
	// An instance that is there already keeps its StartedAt, and takes the new ManifestID.
	RegisterInstance(ctx context.Context, instance Instance, manifest []byte) error
	// Heartbeat marks an instance as seen now, and reports whether it is there and
	// not stopped. It alone among the writes leaves the revision as it is.
	Heartbeat(ctx context.Context, id string) (found bool, err error)
	// StopInstance marks an instance as seen now, and stopped. One that is not there is no error.
	StopInstance(ctx context.Context, id string) error

	// RegistryRevision returns [Roster.Revision]. Every instance asks once a second, so it must be cheap.
	RegistryRevision(ctx context.Context) (int64, error)
	// Roster returns all that the registry holds, apart from the manifests.
	Roster(ctx context.Context) (Roster, error)
	// InstanceManifest returns the manifest of that ID, or nil if no instance has it.
	InstanceManifest(ctx context.Context, manifestID string) ([]byte, error)

	// ForgetInstances deletes those of the instances that were last seen before
	// seenBefore, and returns how many. It also deletes the manifests that no instance
	// has, and the entries of [Roster.Forgotten] that are older than every instance's SeenAt.
	ForgetInstances(ctx context.Context, ids []string, seenBefore time.Time) (int, error)
	// ForgetHandler sets the operation's entry in [Roster.Forgotten] to now.
	ForgetHandler(ctx context.Context, operation string) error
}

// Instance is one run of a program that has a bus, from its start to its stop.
// A bus registers its own, and operators see them through package admin.
type Instance struct {
	// ID is never used for another run.
	ID string
	// Host and Build tell an operator where it runs, and which version it is.
	Host, Build string
	// ManifestID is the same for instances whose manifests are.
	ManifestID string
	// HeartbeatInterval is how often it means to be seen.
	HeartbeatInterval time.Duration
	StartedAt, SeenAt time.Time
	// Stopped is set by a clean stop. An instance that crashed just falls silent.
	Stopped bool
}

// Roster is what a [Registry] holds at one moment. Judge an instance's silence by
// comparing its SeenAt with Now, and never with the local clock.
type Roster struct {
	// Now is the time of the read.
	Now time.Time
	// Revision grows with every write but a heartbeat. The rest of the roster is at least as new as it.
	Revision int64
	// Instances are sorted by StartedAt, and then by ID.
	Instances []Instance
	// Forgotten says when an operator forgot each operation. Only an instance seen since then counts as having it.
	Forgotten map[string]time.Time
	// Paused names the queues that a [QueuePauser] has paused, sorted.
	Paused []string
}
