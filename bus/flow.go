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

// Breaker rides out a partner's outage. After Failures failures in a row that a
// retry could mend, an instance stops the queue for Pause. It then tries one message,
// and pauses again, until one succeeds. The zero value is no breaker.
//
// While it is open, failures cost no attempt. Those that open it do, so give
// messages several attempts. Start-up fails unless both fields are positive.
type Breaker struct {
	Failures int
	Pause    time.Duration
}

func (o QueueOptions) internal() queue.Options {
	return queue.Options{
		Concurrency: o.Concurrency, HandlerTimeout: o.HandlerTimeout, PollInterval: o.PollInterval, MaxCrashes: o.MaxCrashes,
		SendOnly: o.SendOnly, InMemory: o.InMemory, Capacity: o.Capacity, MaxBytes: o.MaxBytes,
		Rate: queue.Rate(o.Rate), GlobalConcurrency: o.GlobalConcurrency, Breaker: queue.Breaker(o.Breaker),
	}
}

// checkFlow refuses limits that are malformed, or that the queue cannot keep.
func (b binder) checkFlow(name string, o QueueOptions) {
	found := b.found
	found.addIf(o.Rate != Rate{} && (o.Rate.Count <= 0 || o.Rate.Per <= 0),
		"queue %q has a Rate of %d per %s: make both Count and Per positive", name, o.Rate.Count, o.Rate.Per)
	found.addIf(o.Breaker != Breaker{} && (o.Breaker.Failures <= 0 || o.Breaker.Pause <= 0),
		"queue %q has a Breaker of %d failures and a pause of %s: make both Failures and Pause positive", name, o.Breaker.Failures, o.Breaker.Pause)
	found.addIf(o.GlobalConcurrency < 0, "queue %q has a negative GlobalConcurrency: make it positive, or zero for no limit", name)
	for option, set := range map[string]bool{"Rate": o.Rate != Rate{}, "GlobalConcurrency": o.GlobalConcurrency != 0} {
		found.addIf(set && o.InMemory, "queue %q is InMemory, where a %s cannot hold across instances: remove one", name, option)
		found.addIf(set && b.queues.Abilities().Limits == nil, "queue %q: its %s %s", name, option, needsStore("LimitedFetcher"))
	}
}

// maxBatchSize bounds the goroutines and leases of the batches in hand.
const maxBatchSize = 10_000

// bindBatch refuses a batch that cannot work, and gives any other its transaction.
func (b binder) bindBatch(h *binding) {
	found, subject, batch := b.found, "handler "+h.Operation, h.definition.Batch
	found.addIf(batch.Size <= 0 || batch.Size > maxBatchSize, "%s: the size of its batch is %d: make it 1 to %d", subject, batch.Size, maxBatchSize)
	found.addIf(batch.Wait < 0, "%s: the wait of its batch is negative", subject)
	found.addIf(h.definition.Policy.Rules().AtMostOnce, "%s: a batch that fails runs again in parts, which dedup.AtMostOnce forbids: remove one", subject)
	if b.options.Store != nil {
		found.addIf(b.queues.Abilities().Batches == nil, "%s: handlers.Batch %s", subject, needsStore("BatchSealer"))
		h.Handler.ImplyTransaction()
	}
}
