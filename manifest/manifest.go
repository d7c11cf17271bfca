// Package manifest describes what a bus serves, and what it promises for each
// operation. Every type here has a stable JSON form.
package manifest

import (
	"time"

	"github.com/gulobus/gulo/dedup"
)

// Manifest lists a bus's operations, queues and schedules, each sorted by name.
type Manifest struct {
	Operations []Operation `json:"operations"`
	Queues     []Queue     `json:"queues"`
	Schedules  []Schedule  `json:"schedules"`
	// Retired names the subscribers that this build says are gone on purpose, such as "orders.placed/receipt".
	Retired []string `json:"retired,omitempty"`
	// Relays names the ways from the outbox to a broker, such as "orders.placed>nats".
	Relays []string `json:"relays,omitempty"`
}

// Kind says what sort of thing an operation is.
type Kind string

// The kinds of operation.
const (
	KindHandler Kind = "handler"
	KindHTTP    Kind = "http"
	KindGRPC    Kind = "grpc"
	KindNATS    Kind = "nats"
)

// Operation is a handler, a route, an RPC or a subject.
type Operation struct {
	Kind Kind `json:"kind"`
	// Name is the name that its claims are stored under, unless its policy has a
	// Scope. It is such as "orders.place",
	// "orders.placed/receipt", "POST /orders" or "/orders.v1.OrderService/CreateOrder".
	Name string `json:"name"`
	// Handler is the operation that a transport forwards to, if any.
	Handler string `json:"handler,omitempty"`
	// Message is the wire name of the message that a handler takes.
	Message string `json:"message,omitempty"`
	// Subscriber is the name of an event's handler. It is empty for a command, a request or a stream.
	Subscriber string `json:"subscriber,omitempty"`
	// UpgradesTo is set where handlers.Upgrade passes Message on to the handler of a newer one, and names that handler.
	UpgradesTo string `json:"upgrades_to,omitempty"`
	// Queue is where a handler's sent and published messages wait.
	Queue string `json:"queue,omitempty"`
	// Transactional says that a handler has a transaction.
	Transactional bool `json:"transactional,omitempty"`
	// Policy is the operation's own policy, or else its handler's. It is nil if neither has one.
	Policy    *Policy   `json:"policy,omitempty"`
	Guarantee Guarantee `json:"guarantee"`
}

// Policy is a dedup.Policy with its defaults filled in.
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
// outage longer than the lease, every guarded call takes effect once.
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

// Queue is a queue that this bus sends to or works on.
type Queue struct {
	Name    string `json:"name"`
	Durable bool   `json:"durable"`
	// Concurrency is the limit on one instance, and 0 if the instance only sends.
	Concurrency int `json:"concurrency"`
}

// Schedule is a recurring message.
type Schedule struct {
	Name     string `json:"name"`
	Cron     string `json:"cron"`
	TimeZone string `json:"time_zone"`
	// Message is the wire name of what it sends.
	Message string `json:"message"`
}

// Duration is a time.Duration that JSON shows as text, such as "24h0m0s".
type Duration time.Duration

// String returns the duration as time.Duration does.
func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText returns the duration as text.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}
