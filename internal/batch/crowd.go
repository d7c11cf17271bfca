package batch

import "time"

const (
	// With no write under way, a batch still waits for one in crowdShare of a crowd, which
	// adds that part to their mean latency. It waits no longer than crowdPatience, or
	// than two writes take: where those are slow, the store is busy and gains most by fewer.
	crowdShare    = 4
	crowdPatience = 2 * time.Millisecond
	// Fewer calls than smallestCrowd do not wait for each other.
	smallestCrowd = 12
	// enoughAtWork is how many calls keep a busy store occupied. The rest would only queue
	// there, so they may as well fill a batch: half of them, since two batchers can share a crowd.
	enoughAtWork = 16
	// After a wait that nobody joined, so many requests go at once.
	hastyRequests = 100
)

// pace is how long recent writes took, which decides how a batch waits for its crowd.
type pace struct {
	// mean is a moving one, and quickest a minimum that slowly forgets.
	mean, quickest time.Duration
}

func (p *pace) note(took time.Duration) {
	took = min(took, patience)
	p.mean += (took - p.mean) / 8
	if p.quickest == 0 || took < p.quickest {
		p.quickest = took
	}
	p.quickest += (took - p.quickest) / 64
}

// busy tells a store whose writes queue from one that is only far away, where all take as long.
func (p *pace) busy() bool { return p.mean > 2*p.quickest }

// wantedOf returns how many requests a batch waits for.
func (p *pace) wantedOf(crowd int) int {
	switch {
	case crowd < smallestCrowd:
		return 0
	case p.busy():
		return max(crowd/crowdShare, (crowd-enoughAtWork)/2)
	default:
		return crowd / crowdShare
	}
}

func (p *pace) crowdWait() time.Duration { return min(max(crowdPatience, 2*p.mean), patience) }
