package admin

import (
	"slices"
	"time"
)

// Build is a version of the program, as bus.Options.Build names it.
type Build struct {
	Name string `json:"name"`
	// Running and Silent count its instances in those states.
	Running int `json:"running"`
	Silent  int `json:"silent"`
	// StartedAt is when its oldest known instance started, and SeenAt when one was last seen.
	StartedAt time.Time `json:"started_at"`
	SeenAt    time.Time `json:"seen_at"`
}

// describeBuilds takes instances oldest first.
func describeBuilds(instances []Instance) []Build {
	builds := []Build{}
	for _, instance := range instances {
		i := slices.IndexFunc(builds, func(b Build) bool { return b.Name == instance.Build })
		if i < 0 {
			i, builds = len(builds), append(builds, Build{Name: instance.Build, StartedAt: instance.StartedAt})
		}
		build := &builds[i]
		if instance.SeenAt.After(build.SeenAt) {
			build.SeenAt = instance.SeenAt
		}
		switch instance.State {
		case InstanceRunning:
			build.Running++
		case InstanceSilent:
			build.Silent++
		case InstanceStopped:
		}
	}
	return builds
}
