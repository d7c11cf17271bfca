package bus

import (
	"cmp"
	"slices"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/internal/setting"
	"github.com/gulobus/gulo/telemetry"
)

const defaultQueue = "default"

// Options configures a bus. The zero value is a bus in memory, without deduplication.
type Options struct {
	// Store keeps queues, dead letters and claims, and gives transactional
	// handlers their transactions. Without one, queues are in memory. The bus
	// migrates it, and never closes it.
	Store durability.Store
	// ClaimStore keeps claims apart from Store, in Redis for example. A
	// transaction cannot complete such a claim, so a crash can double an effect.
	ClaimStore dedup.Store

	// Durability turns deduplication on, and sets windows, leases and limits.
	Durability durability.Options
	// Telemetry says where logs, spans and metrics go, for the bus and its transports.
	Telemetry telemetry.Options

	// Middleware wraps every handler, first outermost.
	Middleware []handlers.Middleware
	// Retry holds the rules for queued messages that no rule of their handler's matches.
	Retry []handlers.RetryRule
	// Queues configures queues by name. Handlers use "default" unless they name
	// another, and a queue that is not listed has the default options.
	Queues map[string]QueueOptions
	// Schedules are the recurring messages.
	Schedules []Schedule

	// Build names this version of the program to operators, who see it in the
	// registry of instances. The default is the VCS revision that Go recorded.
	Build string

	// MaxMessageBytes is the largest encoded body that Send and Publish take. The default is 4 MiB.
	MaxMessageBytes int
	// ShutdownDelay is how long Stop goes on serving after readiness has dropped,
	// so that a load balancer can notice. It counts toward Stop's deadline. The default is none.
	ShutdownDelay time.Duration
}

// QueueOptions configures one queue. The zero value is a stored queue with the defaults below.
type QueueOptions struct {
	// Concurrency is how many of its messages one instance handles at once. A batch counts as one. The default is 100.
	Concurrency int
	// HandlerTimeout cancels the context of a handler that has no handlers.Timeout. The default is 1 minute.
	HandlerTimeout time.Duration
	// PollInterval is how often an idle instance looks for work that no
	// notification announced, such as a lapsed lease. The default is 500 milliseconds.
	PollInterval time.Duration
	// MaxCrashes is how often a message's lease may lapse before it becomes a
	// dead letter, on suspicion of crashing its process. The default is 5.
	MaxCrashes int
	// SendOnly leaves the queue's stored messages to other instances.
	SendOnly bool

	// Rate limits how often its messages start, on all instances together. The default is no limit.
	Rate Rate
	// GlobalConcurrency is how many of its messages all instances together handle at
	// once. The slots of an instance that died come back when its leases lapse. The
	// default is no limit. Start-up fails unless the queue is stored.
	GlobalConcurrency int
	// Breaker stops the queue on an instance while its handlers keep failing. The default is none.
	Breaker Breaker

	// InMemory keeps sent messages in this process even where there is a store.
	// They are drained on Stop, and lost in a crash.
	InMemory bool
	// Capacity is how many messages a queue in memory holds before senders wait. The default is 10,000.
	Capacity int
	// MaxBytes is how many bytes of stored messages one instance has in hand
	// before it waits to fetch more. A larger message still runs. The default is 64 MiB.
	MaxBytes int
}

func (o Options) withDefaults() Options {
	d := &o.Durability
	d.Lease = cmp.Or(d.Lease, setting.Lease)
	d.InboxRetention = cmp.Or(d.InboxRetention, setting.InboxRetention)
	d.HandlerGrace = cmp.Or(d.HandlerGrace, setting.HandlerGrace)
	d.StoreTimeout = cmp.Or(d.StoreTimeout, setting.StoreTimeout)
	d.TransactionWait = cmp.Or(d.TransactionWait, setting.TransactionWait)
	d.MaxWaitingCalls = cmp.Or(d.MaxWaitingCalls, setting.MaxWaitingCalls)
	o.MaxMessageBytes = cmp.Or(o.MaxMessageBytes, setting.MaxBodyBytes)
	return o
}

// claimStore returns nil while deduplication is off.
func (o Options) claimStore() dedup.Store {
	switch {
	case !o.Durability.EnableMessageDeduplication:
		return nil
	case o.ClaimStore == nil && o.Store != nil:
		return o.Store
	}
	return o.ClaimStore
}

// retryRules returns a handler's own rules, followed by the bus's.
func (o Options) retryRules(own []retry.Rule) []retry.Rule {
	rules := slices.Clone(own)
	for _, rule := range o.Retry {
		rules = append(rules, retry.Rule(rule))
	}
	return rules
}

func (o Options) middleware() (wrappers []func(handler.Func) handler.Func) {
	for _, wrap := range o.Middleware {
		wrappers = append(wrappers, wrap)
	}
	return wrappers
}
