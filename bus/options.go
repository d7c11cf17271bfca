package bus

import (
	"cmp"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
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

	// MaxMessageBytes is the largest encoded body that Send and Publish take. The default is 4 MiB.
	MaxMessageBytes int
	// ShutdownDelay is how long Stop goes on serving after readiness has dropped,
	// so that a load balancer can notice. It counts toward Stop's deadline. The default is none.
	ShutdownDelay time.Duration
}

// QueueOptions configures one queue.
type QueueOptions struct {
	// Concurrency is how many of its messages one instance handles at once. The default is 100.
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

	// InMemory keeps sent messages in this process even where there is a store.
	// They are drained on Stop, and lost in a crash.
	InMemory bool
	// Capacity is how many messages a queue in memory holds before senders wait. The default is 10,000.
	Capacity int
}

func (o Options) withDefaults() Options {
	d := &o.Durability
	d.Lease = cmp.Or(d.Lease, setting.Lease)
	d.InboxRetention = cmp.Or(d.InboxRetention, setting.InboxRetention)
	d.StoreTimeout = cmp.Or(d.StoreTimeout, setting.StoreTimeout)
	d.TransactionWait = cmp.Or(d.TransactionWait, setting.TransactionWait)
	d.MaxWaitingCalls = cmp.Or(d.MaxWaitingCalls, setting.MaxWaitingCalls)
	o.MaxMessageBytes = cmp.Or(o.MaxMessageBytes, setting.MaxBodyBytes)
	return o
}

func (o QueueOptions) withDefaults() QueueOptions {
	o.Concurrency = cmp.Or(o.Concurrency, 100)
	o.HandlerTimeout = cmp.Or(o.HandlerTimeout, time.Minute)
	o.PollInterval = cmp.Or(o.PollInterval, 500*time.Millisecond)
	o.MaxCrashes = cmp.Or(o.MaxCrashes, 5)
	o.Capacity = cmp.Or(o.Capacity, 10_000)
	return o
}
