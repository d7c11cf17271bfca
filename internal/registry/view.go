package registry

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/gulobus/gulo/manifest"
)

// Handler is a registered handler, of this instance or another.
type Handler struct {
	// Operation is the name that its deliveries are stored under, and Message the wire name of what it takes.
	Operation, Message string
	// Queue is this instance's choice if it has the handler, and else that of the newest instance that has.
	Queue string
	// Event is set for a subscriber.
	Event bool
}

// Standing says whether anyone can be expected to handle an operation.
type Standing int

const (
	// Unknown operations are not registered.
	Unknown Standing = iota
	// Live operations were had by some instance within the grace.
	Live
	// Absent operations are registered, but nobody has had them for the grace.
	Absent
	// Retired operations are declared gone on purpose, and no live instance has them.
	Retired
)

// View is what the registry held at one moment. It never changes, and callers
// must not change the slices that it returns. A nil View is empty.
type View struct {
	handlers  []Handler
	takers    map[string][]Handler
	standings map[string]Standing
	// workedOn holds, for each queue that was worked within the grace, the operations that its workers had.
	workedOn map[string]map[string]bool
}

// Takers returns the handlers that a delivery of the message must be stored for,
// by operation. That leaves out retired handlers and relays.
func (v *View) Takers(message string) []Handler {
	if v == nil {
		return nil
	}
	return v.takers[message]
}

// Handlers returns the takers of every message, by operation.
func (v *View) Handlers() []Handler {
	if v == nil {
		return nil
	}
	return v.handlers
}

// Standing returns the standing of a handler or a relay.
func (v *View) Standing(operation string) Standing {
	if v == nil {
		return Unknown
	}
	return v.standings[operation]
}

// Operations returns, sorted, the handlers and relays that have one of these standings.
func (v *View) Operations(standings ...Standing) (operations []string) {
	if v == nil {
		return nil
	}
	for operation, standing := range v.standings {
		if slices.Contains(standings, standing) {
			operations = append(operations, operation)
		}
	}
	slices.Sort(operations)
	return operations
}

// Worked reports whether some instance has worked the queue within the grace.
func (v *View) Worked(queue string) bool { return v != nil && v.workedOn[queue] != nil }

// Stranded returns, sorted, every handler and relay with a standing that no instance
// has had, within the grace, while it worked the queue. They need not have entries there.
func (v *View) Stranded(queue string) []string {
	if v == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.standings)), func(operation string) bool { return v.workedOn[queue][operation] })
}

// build is the instances that share a manifest.
type build struct {
	id       string
	manifest manifest.Manifest
	seenAt   time.Time
	// recent is set if any was seen within the grace, and live if one of those has not stopped.
	recent, live bool
	// unstopped is set if any has not recorded its stop, however long it has been silent.
	unstopped bool
	// rankedAt orders builds. Among live ones it is a start, which unlike a heartbeat holds still.
	rankedAt time.Time
}

// builds returns the one with ownManifest first, then the live ones, and each kind newest first.
func (s Snapshot) builds(ownManifest string, horizon time.Time) []*build {
	byID := map[string]*build{}
	for id, last := range s.lastSeenByManifest() {
		byID[id] = &build{id: id, manifest: s.Manifests[id], seenAt: last.SeenAt, rankedAt: last.SeenAt, recent: !last.SeenAt.Before(horizon)}
	}
	for _, instance := range s.Instances {
		b := byID[instance.ManifestID]
		b.unstopped = b.unstopped || !instance.Stopped
		// An instance with a longer grace than ours may beat less often than ours lasts.
		if s.Running(instance) || !instance.Stopped && !instance.SeenAt.Before(horizon) {
			b.recent, b.live, b.rankedAt = true, true, instance.StartedAt
		}
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b *build) int {
		return cmp.Or(trueFirst(a.id == ownManifest, b.id == ownManifest), trueFirst(a.live, b.live),
			b.rankedAt.Compare(a.rankedAt), cmp.Compare(a.id, b.id))
	})
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// Operations returns the names that deliveries can be stored under for a manifest: its handlers and its relays.
func Operations(served manifest.Manifest) []string {
	names := slices.Clone(served.Relays)
	for _, operation := range served.Operations {
		if operation.Kind == manifest.KindHandler {
			names = append(names, operation.Name)
		}
	}
	slices.Sort(names)
	return names
}

// View returns the snapshot as a reader that is no instance sees it, to whom only running instances are live.
func (s Snapshot) View() *View { return newView(s, "", s.Now, true) }

// newView counts whoever was seen since horizon as within the grace. Unless
// the reader may judge, an outage could be why the others are silent, so their silence retires nothing.
func newView(s Snapshot, ownManifest string, horizon time.Time, mayJudge bool) *View {
	builds := s.builds(ownManifest, horizon)
	v := &View{
		takers: map[string][]Handler{}, standings: standings(builds, s.Forgotten, mayJudge),
		workedOn: map[string]map[string]bool{},
	}
	described := map[string]bool{}
	for _, b := range builds {
		v.addQueues(b)
		for _, operation := range b.manifest.Operations {
			if operation.Kind != manifest.KindHandler || described[operation.Name] {
				continue
			}
			described[operation.Name] = true
			standing := v.standings[operation.Name]
			if (standing == Live || standing == Absent) && operation.Queue != "" {
				v.handlers = append(v.handlers, Handler{
					Operation: operation.Name, Message: operation.Message, Queue: operation.Queue, Event: operation.Subscriber != "",
				})
			}
		}
	}
	slices.SortFunc(v.handlers, func(a, b Handler) int { return cmp.Compare(a.Operation, b.Operation) })
	for _, handler := range v.handlers {
		v.takers[handler.Message] = slices.Clip(append(v.takers[handler.Message], handler))
	}
	return v
}

// addQueues notes the queues that a build works. One that is in memory works what is stored under its name too.
func (v *View) addQueues(b *build) {
	operations := Operations(b.manifest)
	for _, queue := range b.manifest.Queues {
		if queue.Concurrency == 0 || !b.recent {
			continue
		}
		if v.workedOn[queue.Name] == nil {
			v.workedOn[queue.Name] = map[string]bool{}
		}
		for _, operation := range operations {
			v.workedOn[queue.Name][operation] = true
		}
	}
}

func standings(builds []*build, forgotten map[string]time.Time, mayJudge bool) map[string]Standing {
	all := map[string]Standing{}
	hadLast, hadByLive := map[string]time.Time{}, map[string]bool{}
	for _, b := range builds {
		for _, operation := range Operations(b.manifest) {
			if !b.seenAt.After(forgotten[operation]) {
				continue
			}
			if b.recent {
				all[operation] = Live
			} else {
				all[operation] = cmp.Or(all[operation], Absent)
			}
			hadByLive[operation] = hadByLive[operation] || b.live || (b.unstopped && !mayJudge)
			if b.seenAt.After(hadLast[operation]) {
				hadLast[operation] = b.seenAt
			}
		}
	}
	for _, b := range builds {
		for _, operation := range b.manifest.Retired {
			// A build that the handler has outlasted was rolled back, and its word no longer counts.
			if !hadByLive[operation] && (b.live || !b.seenAt.Before(hadLast[operation])) {
				all[operation] = Retired
			}
		}
	}
	return all
}
