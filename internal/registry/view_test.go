package registry

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/manifest"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// sighting is an instance with a manifest of its own, which has or retires the one subscriber "placed/receipt".
type sighting struct {
	queue            string // where it has the subscriber, if it does
	retires, stopped bool
	ago              time.Duration
}

func snapshotOf(sightings ...sighting) Snapshot {
	s := Snapshot{Roster: durability.Roster{Now: noon}, Manifests: map[string]manifest.Manifest{}}
	for i, seen := range sightings {
		id := string(rune('a' + i))
		var served manifest.Manifest
		if seen.queue != "" {
			served.Operations = []manifest.Operation{{Kind: manifest.KindHandler, Name: "placed/receipt", Message: "placed", Subscriber: "receipt", Queue: seen.queue}}
			served.Queues = []manifest.Queue{{Name: seen.queue, Durable: seen.queue != "memory", Concurrency: 1}}
		}
		if seen.retires {
			served.Retired = []string{"placed/receipt"}
		}
		s.Manifests[id] = served
		s.Instances = append(s.Instances, durability.Instance{
			ID: id, ManifestID: id, HeartbeatInterval: longestHeartbeatInterval, Stopped: seen.stopped,
			StartedAt: noon.Add(time.Duration(i-100) * time.Hour), SeenAt: noon.Add(-seen.ago),
		})
	}
	return s
}

func TestWhoGetsDeliveries(t *testing.T) {
	for name, c := range map[string]struct {
		instances []sighting
		forgotten time.Duration // how long ago, if at all
		newcomer  bool          // the reader may not judge yet
		standing  Standing
		queue     string // empty if it gets none
	}{
		"never seen":                {instances: []sighting{{}}, standing: Unknown},
		"running":                   {instances: []sighting{{queue: "q"}}, standing: Live, queue: "q"},
		"stopped within the grace":  {instances: []sighting{{queue: "q", stopped: true, ago: time.Minute}}, standing: Live, queue: "q"},
		"away for an hour":          {instances: []sighting{{queue: "q", ago: time.Hour}}, standing: Absent, queue: "q"},
		"in memory":                 {instances: []sighting{{queue: "memory"}}, standing: Live, queue: "memory"},
		"moved":                     {instances: []sighting{{queue: "old"}, {queue: "new"}}, standing: Live, queue: "new"},
		"moved and rolled back":     {instances: []sighting{{queue: "old"}, {queue: "new", stopped: true}}, standing: Live, queue: "old"},
		"retired while it runs":     {instances: []sighting{{queue: "q"}, {retires: true}}, standing: Live, queue: "q"},
		"retired and stopped":       {instances: []sighting{{queue: "q", stopped: true, ago: time.Second}, {retires: true}}, standing: Retired},
		"retired and long silent":   {instances: []sighting{{queue: "q", ago: time.Hour}, {retires: true}}, standing: Retired},
		"retired after an outage":   {instances: []sighting{{queue: "q", ago: time.Hour}, {retires: true}}, newcomer: true, standing: Absent, queue: "q"},
		"retired and rolled back":   {instances: []sighting{{queue: "q", ago: time.Hour}, {retires: true, ago: 2 * time.Hour}}, standing: Absent, queue: "q"},
		"forgotten":                 {instances: []sighting{{queue: "q", ago: time.Hour}}, forgotten: time.Minute, standing: Unknown},
		"forgotten, and seen again": {instances: []sighting{{queue: "q"}}, forgotten: time.Minute, standing: Live, queue: "q"},
	} {
		t.Run(name, func(t *testing.T) {
			snapshot := snapshotOf(c.instances...)
			if c.forgotten > 0 {
				snapshot.Forgotten = map[string]time.Time{"placed/receipt": noon.Add(-c.forgotten)}
			}
			var takers []Handler
			if c.queue != "" {
				takers = []Handler{{Operation: "placed/receipt", Message: "placed", Queue: c.queue, Event: true}}
			}
			view := newView(snapshot, "", noon.Add(-defaultGrace), !c.newcomer)
			assert.Equal(t, c.standing, view.Standing("placed/receipt"))
			assert.Equal(t, takers, view.Takers("placed"))
		})
	}
}

func TestAnOutageAgesNobodyUntilAWholeGraceHasFollowedIt(t *testing.T) {
	var history heartbeatHistory
	now := noon
	beatFor := func(span time.Duration) {
		for end := now.Add(span); now.Before(end); now = now.Add(longestHeartbeatInterval) {
			history.observe(durability.Roster{Now: now, Instances: []durability.Instance{{ID: "self", SeenAt: now}}}, "self", defaultGrace)
		}
	}
	beatFor(defaultGrace)
	assert.False(t, history.mayJudge)
	beatFor(time.Minute)
	assert.True(t, history.mayJudge)

	beforeTheOutage := history.horizon
	now = now.Add(time.Hour)
	beatFor(defaultGrace)
	assert.False(t, history.mayJudge)
	assert.Equal(t, beforeTheOutage, history.horizon)
	beatFor(time.Minute)
	assert.True(t, history.mayJudge)
	assert.Equal(t, history.lastSeen.Add(-defaultGrace), history.horizon)
}
