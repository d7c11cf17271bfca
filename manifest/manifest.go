// Package manifest describes what a bus serves, and what it promises for each
// operation. Every type here has a stable JSON form.
//
// Get a [Manifest] from a started bus's Manifest method. Use it to assert in a test
// that a handler is exactly-once, or to compare two builds before a deploy.
package manifest

import (
	"time"

	"github.com/gulobus/gulo/dedup"
)

// Manifest lists a bus's operations, queues and schedules, each sorted by name.
// It only describes: changing one configures nothing. A bus that has not started gives the zero Manifest.
type Manifest struct {
	Operations []Operation `json:"operations"`
	Queues     []Queue     `json:"queues"`
	Schedules  []Schedule  `json:"schedules"`
	// Retired names the subscribers that this build says are gone on purpose, such as "orders.placed/receipt".
	Retired []string `json:"retired,omitempty"`
	// Relays names the ways from the outbox to a broker, such as "orders.placed>nats".
	Relays []string `json:"relays,omitempty"`
}

// Kind says whether an operation is a handler, or else which transport serves it.
// A transport from another module has a kind of its own, so expect other values.
type Kind string

// The kinds of operation.
const (
	KindHandler  Kind = "handler"
	KindHTTP     Kind = "http"
	KindGRPC     Kind = "grpc"
	KindNATS     Kind = "nats"
	KindKafka    Kind = "kafka"
	KindRabbitMQ Kind = "rabbitmq"
)

// Operation is one thing that can be called: a handler, a route, an RPC or a subject.
// A route and the handler behind it are two. Read Guarantee to learn whether a retry is safe.
type Operation struct {
	Kind Kind `json:"kind"`
	// Name is the name that its claims are stored under, unless its policy has a
	// Scope. It is such as "orders.place",
	// "orders.placed/receipt", "POST /orders" or "/orders.v1.OrderService/CreateOrder".
	// A handler's OnDead hook is an operation too, such as "orders.place#dead".
	Name string `json:"name"`
	// Handler is the operation that a transport forwards to, if any.
	Handler string `json:"handler,omitempty"`
	// Message is the wire name of the message that a handler takes.
	Message string `json:"message,omitempty"`
	// Subscriber is the name of an event's handler. It is empty for a command, a request or a stream.
	Subscriber string `json:"subscriber,omitempty"`
	// Saga names the saga that a handler is a step of, if any.
	Saga string `json:"saga,omitempty"`
	// UpgradesTo is set where handlers.Upgrade passes Message on to the handler of a newer one, and names that handler.
	UpgradesTo string `json:"upgrades_to,omitempty"`
	// Queue is where a handler's sent and published messages wait.
	Queue string `json:"queue,omitempty"`
	// BatchSize is the most messages that a handler takes at once, and 0 unless it is a handlers.Batch.
	BatchSize int `json:"batch_size,omitempty"`
	// Transactional says that a handler has a transaction.
	Transactional bool `json:"transactional,omitempty"`
	// Policy is the operation's own policy, or else its handler's. It is nil if neither has one.
	Policy    *Policy   `json:"policy,omitempty"`
	Guarantee Guarantee `json:"guarantee"`
}

// Policy is a dedup.Policy as it is in force, with its defaults filled in. Each
// field without a comment reports the dedup option of the same name.
type Policy struct {
	Kind dedup.Kind `json:"kind"`
	// OnHandler says that a transport only passes the key on.
	OnHandler bool `json:"on_handler,omitempty"`
	// Header is empty if the key comes from the message alone.
	Header               string   `json:"header,omitempty"`
	Window               Duration `json:"window"`
	Optional             bool     `json:"optional,omitempty"`
	RejectChangedPayload bool     `json:"reject_changed_payload,omitempty"`
	AtMostOnce           bool     `json:"at_most_once,omitempty"`
	// Scope is the name that its keys are stored under, where dedup.Scope replaces the operation's.
	Scope         string `json:"scope,omitempty"`
	AcrossCallers bool   `json:"across_callers,omitempty"`
	// Wait is how long a repeat waits for the running call, and 0 if it does not.
	Wait   Duration `json:"wait,omitempty"`
	Detach bool     `json:"detach,omitempty"`
}

// Guarantee is what a crash can do to a retried call. Short of a crash or an
// outage longer than the lease, every guarded call takes effect once. Start-up
// derives it from the policy, the handler and the store, and never leaves it empty.
type Guarantee string

const (
	// Unguarded operations run on every call.
	Unguarded Guarantee = "unguarded"
	// ExactlyOnce operations commit their claim with their effect, so no crash can double or lose it.
	ExactlyOnce Guarantee = "exactly-once"
	// ExactlyOnceWhenSealed routes and RPCs declare dedup.SealedByRoute. A call
	// that seals its claim is ExactlyOnce for what that transaction holds, and
	// one that does not is AtLeastOnce. Gulo cannot see into the route to promise more.
	ExactlyOnceWhenSealed Guarantee = "exactly-once-when-sealed"
	// AtLeastOnce operations run again if they crash between their effect and the claim's completion.
	AtLeastOnce Guarantee = "at-least-once"
	// AtMostOnce operations never run again after a crash, even one that came before their effect.
	AtMostOnce Guarantee = "at-most-once"
)

// Queue is a queue that this bus sends to or works on. Durable is false for one
// in memory, whose messages a crash loses.
type Queue struct {
	Name    string `json:"name"`
	Durable bool   `json:"durable"`
	// Concurrency is the limit on one instance, and 0 if the instance only sends.
	Concurrency int `json:"concurrency"`
	// Rate and GlobalConcurrency are the limits across instances, and zero where there is none.
	Rate              Rate `json:"rate,omitzero"`
	GlobalConcurrency int  `json:"global_concurrency,omitempty"`
	// Breaker is zero where there is none.
	Breaker Breaker `json:"breaker,omitzero"`
}

// Breaker is how many failures in a row stop a queue on one instance, and for how long.
type Breaker struct {
	Failures int      `json:"failures"`
	Pause    Duration `json:"pause"`
	// Open is set only in a manifest that comes straight from a bus, since each instance has its own breaker.
	Open bool `json:"open,omitempty"`
}

// Rate is how many messages a queue may start in a span of time.
type Rate struct {
	Count int      `json:"count"`
	Per   Duration `json:"per"`
}

// Schedule is a recurring message, as a bus.Schedule declared it. TimeZone is the
// name of the location in which Cron is read, such as "UTC".
type Schedule struct {
	Name     string `json:"name"`
	Cron     string `json:"cron"`
	TimeZone string `json:"time_zone"`
	// Offsets is set where that name would mislead another machine, as with "Local" or a fixed zone. It is
	// the offset from UTC, and then the time and the new offset of each change in the next years.
	Offsets string `json:"offsets,omitempty"`
	// Message is the wire name of what it sends.
	Message string `json:"message"`
}

// Duration is a time.Duration that JSON shows as text, such as "24h0m0s".
// Convert it to a time.Duration to compute with it.
type Duration time.Duration

// String returns the duration as time.Duration does.
func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText returns the text of [Duration.String]. It never fails.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads what time.ParseDuration does. On any other text it fails, and leaves d zero.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}
