// Package shop is the service that the fault rig runs and breaks. Each order
// leaves a row for every run that commits, so a doubled effect can be counted.
package shop

import (
	"time"

	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

// Order says what one key's handler is to do.
type Order struct {
	Key string `json:"key"`
	// Sends is how many messages it sends: the first to a local queue, and the rest through NATS.
	// With any, it also sends some through Kafka and RabbitMQ, where the shop has them.
	Sends int `json:"sends"`
	// Dooms makes it also send a Unique message that always fails, and whose OnDead hook has the effect.
	Dooms bool `json:"dooms"`
	// Padding is how many bytes of bulk the first of them carries.
	Padding int `json:"padding"`
	// Audited says that every instance knows of the subscriber that [NewBuild] adds, so no event may miss it.
	Audited bool `json:"audited"`
	// Linger is how long it runs on after its write.
	Linger time.Duration `json:"linger"`
	// Fickle makes half of its runs fail after their writes and sends.
	Fickle bool `json:"fickle"`
	// Poison makes every run kill its process.
	Poison bool `json:"poison"`
}

// Receipt is a reply. Each run makes a new one.
type Receipt struct {
	ID string `json:"id"`
}

// An order has one type for each way of guarding it.
type (
	// Replayed has an Idempotent handler.
	Replayed Order
	// Refused has a Deduplicated handler.
	Refused Order
	// AtEdge has a handler without a policy, behind an Idempotent route and a Deduplicated RPC.
	AtEdge Order
	// Unrepeatable has an AtMostOnce handler without a transaction.
	Unrepeatable Order
	// ByGORM has an Idempotent handler that writes with GORM.
	ByGORM Order
	// Deferring has an Idempotent handler that defers its writes, so that calls commit in groups.
	Deferring Order
	// ByRoute has no handler. A plain HTTP route writes it, and seals its own claim.
	ByRoute Order
	// Checkout has an Idempotent handler that starts a saga. Only a [Build] has that.
	Checkout Order
	// Notice is an event from outside, whose subscribers are Deduplicated. Only a [Build] has any.
	Notice Order
)

// MessageName implements message.Named.
func (Replayed) MessageName() string { return "replayed" }

// MessageName implements message.Named.
func (Refused) MessageName() string { return "refused" }

// MessageName implements message.Named.
func (AtEdge) MessageName() string { return "at_edge" }

// MessageName implements message.Named.
func (Unrepeatable) MessageName() string { return "unrepeatable" }

// MessageName implements message.Named.
func (ByGORM) MessageName() string { return "by_gorm" }

// MessageName implements message.Named.
func (Deferring) MessageName() string { return "deferring" }

// MessageName implements message.Named.
func (ByRoute) MessageName() string { return "by_route" }

// MessageName implements message.Named.
func (Notice) MessageName() string { return "notice" }

// MessageName implements message.Named.
func (Checkout) MessageName() string { return "checkout" }

// Orderly is any of the types of an order.
type Orderly interface {
	Replayed | Refused | AtEdge | Unrepeatable | ByGORM | Deferring | ByRoute | Notice | Checkout
	MessageName() string
}

type followUp struct {
	Cause   string `json:"cause"`
	Number  int    `json:"number"`
	Padding []byte `json:"padding,omitempty"`
}

type (
	queued  followUp
	relayed followUp
	doomed  followUp
	// announced is an event. The subscriber that [NewBuild] adds records the next number.
	announced followUp
	// Only [NewBuild] knows these two.
	newQueued  followUp
	newRelayed followUp

	viaKafka  followUp
	viaRabbit followUp
	// Only [NewBuild] knows these two.
	newViaKafka  followUp
	newViaRabbit followUp
)

type anyFollowUp interface {
	queued | relayed | announced | newQueued | newRelayed | viaKafka | viaRabbit | newViaKafka | newViaRabbit
}

func (queued) MessageName() string     { return "queued" }
func (relayed) MessageName() string    { return "relayed" }
func (doomed) MessageName() string     { return "doomed" }
func (announced) MessageName() string  { return "announced" }
func (newQueued) MessageName() string  { return "new_queued" }
func (newRelayed) MessageName() string { return "new_relayed" }

func (viaKafka) MessageName() string     { return "via_kafka" }
func (viaRabbit) MessageName() string    { return "via_rabbit" }
func (newViaKafka) MessageName() string  { return "new_via_kafka" }
func (newViaRabbit) MessageName() string { return "new_via_rabbit" }

// The stream that takes orders and relayed messages, and the consumer that all instances share.
const (
	Stream       = "SHOP"
	Consumer     = "shop"
	OrderSubject = "stream.orders"

	relayedSubject = "stream.relayed"
	newSubject     = "stream.new"
)

// Path returns the HTTP route of M.
func Path[M Orderly]() string { return "/" + M{}.MessageName() }

// RPC returns the gRPC method of M.
func RPC[M Orderly]() gulogrpc.Unary[M, Receipt] {
	return gulogrpc.Unary[M, Receipt]("/chaos.Shop/" + M{}.MessageName())
}

// Subject returns where NATS requests for M are served.
func Subject[M Orderly]() string { return "request." + M{}.MessageName() }
