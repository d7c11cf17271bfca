package report

import "slices"

// Subject is the system that targets are about.
const Subject = "gulo"

// A target bounds one of the subject's figures, or its ratio to that of the fastest of some peers.
type target struct {
	// scenario has the distance too, as in a table.
	scenario string
	callers  int // zero means any
	figure   string
	peers    []string
	atLeast  float64
	atMost   float64
}

func faster(scenario string, callers int, times float64, peers ...string) target {
	return target{scenario: scenario, callers: callers, figure: PerSecond, peers: peers, atLeast: times}
}

var targets = []target{
	faster("claim", 1, 0.85, "insert-update"),
	faster("claim", 64, 1.5, "one-insert"),
	faster("claim", 64, 3, "insert-update"),
	faster("claim", 64, 9, "dbos"),
	faster("claim", 256, 2.5, "one-insert"),
	faster("grpc", 64, 1.4, "one-insert"),
	faster("grpc", 64, 7, "dbos"),
	faster("http", 64, 1.2, "one-insert"),
	faster("replay", 64, 2, "select"),
	faster("sealed", 1, 0.8, "by-hand"),
	faster("sealed", 64, 0.9, "by-hand"),
	faster("sealed", 64, 3, "dbos"),
	faster("deferred", 1, 0.9, "by-hand"),
	faster("deferred", 64, 2.5, "by-hand"),
	faster("deferred", 64, 1.8, "unguarded"),
	faster("deferred, 1 ms away", 1, 1.4, "by-hand"),
	faster("hot-row", 0, 1, "gulo-tx"),
	faster("crossed", 0, 1, "gulo-tx"),
	faster("sqltx", 64, 0.85, "gulo-pgx"),
	faster("route", 64, 0.7, "by-hand"),
	faster("queue", 64, 5, "river"),
	faster("queue", 64, 2, "watermill"),
	faster("queue-tx", 64, 5, "river"),
	faster("saga", 64, 3, "dbos"),
	faster("waiting", 0, 0.9, "gulo-empty"),
	{scenario: "waiting", figure: LiveHeap, peers: []string{"gulo-empty"}, atMost: 1.25},
	faster("limited", 64, 0.8, "gulo-unlimited"),
	faster("batch", 64, 3, "gulo-tx"),
	faster("nats", 64, 0.4, "nats.go"),
	faster("kafka", 64, 2, "watermill"),
	faster("rabbitmq", 64, 2, "watermill"),
	faster("growth", 0, 0.7, "gulo-empty"),
	{scenario: "sweep", figure: P99, peers: []string{"gulo-unswept"}, atMost: 2},
	{scenario: "sweep", figure: LateGrowth, atMost: 1.1},
	faster("backlog", 0, 0.7, "gulo-tenth"),
	// The same memory, give or take the collector's timing over a run ten times as long.
	{scenario: "backlog", figure: PeakMemory, peers: []string{"gulo-tenth"}, atMost: 1.25},
	{scenario: "invoke", figure: Allocations, atMost: 4},
}

// An outcome is a target with what a cell reached.
type outcome struct {
	target
	peer    string // the label of the one compared with, if any
	reached float64
}

func (o outcome) met() bool {
	return o.reached >= o.atLeast && (o.atMost == 0 || o.reached <= o.atMost)
}

// judge skips the targets whose systems were not all run.
func judge(cell []Result) (outcomes []outcome) {
	subject, ok := fastest(cell, Subject)
	if !ok {
		return nil
	}
	for _, t := range targets {
		if t.scenario != subject.title() || t.callers != 0 && t.callers != subject.Callers {
			continue
		}
		o := outcome{target: t, reached: subject.figure(t.figure)}
		if len(t.peers) > 0 {
			peer, ok := fastest(cell, t.peers...)
			if !ok {
				continue
			}
			o.peer, o.reached = peer.Label(), o.reached/peer.figure(t.figure)
		}
		outcomes = append(outcomes, o)
	}
	return outcomes
}

// fastest returns the best result of the systems, and whether each of them has one.
func fastest(cell []Result, systems ...string) (best Result, all bool) {
	found := map[string]bool{}
	for _, r := range cell {
		if slices.Contains(systems, r.System) {
			if found[r.System] = true; r.PerSecond >= best.PerSecond {
				best = r
			}
		}
	}
	return best, len(found) == len(systems)
}
