package queue

import (
	"time"

	"github.com/gulobus/gulo/manifest"
)

// Describe returns the queue's entry in the manifest.
func (q *Queue) Describe() manifest.Queue {
	o := q.Options
	described := manifest.Queue{
		Name: q.Name, Durable: !q.InMemory(), GlobalConcurrency: o.GlobalConcurrency,
		Rate:    manifest.Rate{Count: o.Rate.Count, Per: manifest.Duration(o.Rate.Per)},
		Breaker: manifest.Breaker{Failures: o.Breaker.Failures, Pause: manifest.Duration(o.Breaker.Pause), Open: q.breaker.isOpen()},
	}
	if !o.SendOnly {
		described.Concurrency = o.Concurrency
	}
	return described
}

// optionsOf returns the options with which to work a queue that another build described.
func optionsOf(described manifest.Queue) Options {
	return Options{
		Concurrency: described.Concurrency, GlobalConcurrency: described.GlobalConcurrency,
		Rate:    Rate{Count: described.Rate.Count, Per: time.Duration(described.Rate.Per)},
		Breaker: Breaker{Failures: described.Breaker.Failures, Pause: time.Duration(described.Breaker.Pause)},
	}.withDefaults()
}
