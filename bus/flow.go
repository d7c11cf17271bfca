package bus

import (
	"time"

	"github.com/gulobus/gulo/internal/queue"
)

// Rate is how often a queue may start a message, retries included, on all
// instances together. Use it for a partner's quota. The zero value is no limit.
//
// The long-run rate is Count in each Per. A queue that was idle starts up to half
// of Count at once, and no span of Per holds more than twice Count. Start-up fails
// unless both fields are positive, and the queue is stored.
type Rate struct {
	Count int
	Per   time.Duration
}

func (o QueueOptions) internal() queue.Options {
	return queue.Options{
		Concurrency: o.Concurrency, HandlerTimeout: o.HandlerTimeout, PollInterval: o.PollInterval, MaxCrashes: o.MaxCrashes,
		SendOnly: o.SendOnly, InMemory: o.InMemory, Capacity: o.Capacity, MaxBytes: o.MaxBytes,
		Rate: queue.Rate(o.Rate), GlobalConcurrency: o.GlobalConcurrency,
	}
}

// checkFlow refuses limits that are malformed, or that the queue cannot keep.
func (b binder) checkFlow(name string, o QueueOptions) {
	found := b.found
	found.addIf(o.Rate != Rate{} && (o.Rate.Count <= 0 || o.Rate.Per <= 0),
		"queue %q has a Rate of %d per %s: make both Count and Per positive", name, o.Rate.Count, o.Rate.Per)
	found.addIf(o.GlobalConcurrency < 0, "queue %q has a negative GlobalConcurrency: make it positive, or zero for no limit", name)
	for option, set := range map[string]bool{"Rate": o.Rate != Rate{}, "GlobalConcurrency": o.GlobalConcurrency != 0} {
		found.addIf(set && o.InMemory, "queue %q is InMemory, where a %s cannot hold across instances: remove one", name, option)
		found.addIf(set && b.queues.Abilities().Limits == nil, "queue %q: its %s %s", name, option, needsStore("LimitedFetcher"))
	}
}
