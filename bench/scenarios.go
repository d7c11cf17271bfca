package main

import (
	"time"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/systems"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability/postgres"
)

func scenarios(o options) []scenario {
	gulo, queue := systems.Gulo{}.Open, systems.GuloQueue{}.Open
	sealed, deferred := systems.GuloSealed(systems.WithTx), systems.GuloSealed(postgres.Defer)
	contenders := func(rows int) []system {
		return []system{
			{name: "gulo", measure: measure.NewKeys(systems.Contended(postgres.Defer, rows))},
			{name: "gulo-tx", measure: measure.NewKeys(systems.Contended(systems.WithTx, rows))},
		}
	}
	backlog := func(messages int) measure.Func {
		return measure.Backlog(systems.GuloQueue{SendOnly: true}.Open, queue, messages)
	}
	var rabbit systems.RabbitMQ
	return []scenario{
		{name: "claim", work: "a new key through an Idempotent handler", callers: []int{1, 64, 256},
			systems: claimers(gulo, func(open measure.OpenService) measure.OpenService { return open })},
		{name: "grpc", work: "the same behind a unary RPC", systems: claimers(systems.GuloGRPC, systems.BehindGRPC)},
		{name: "http", work: "the same behind a typed endpoint", systems: claimers(systems.GuloHTTP, systems.BehindHTTP)},
		{name: "replay", work: "repeats of finished keys", systems: []system{
			{name: "gulo", measure: measure.Repeats(gulo, o.replayKeys)},
			{name: "select", measure: measure.Repeats(systems.Select, o.replayKeys)},
		}},
		{name: "sealed", work: "a transactional handler that inserts a row", callers: []int{1, 64}, systems: []system{
			{name: "gulo", measure: measure.NewKeys(sealed)},
			{name: "by-hand", measure: measure.NewKeys(systems.ByHand)},
			{name: "dbos", measure: measure.NewKeys(systems.DBOSSealed)},
		}},
		{name: "deferred", work: "the same handler with Defer", callers: []int{1, 64}, distantCallers: []int{1, 64}, duration: 1500 * time.Millisecond, systems: []system{
			{name: "gulo", measure: measure.NewKeys(deferred)},
			{name: "by-hand", measure: measure.NewKeys(systems.ByHand)},
			{name: "unguarded", measure: measure.NewKeys(systems.Unguarded)},
			{name: "one-statement", measure: measure.NewKeys(systems.OneStatement)},
			{name: "dbos", measure: measure.NewKeys(systems.DBOSSealed)},
		}},
		{name: "sqltx", work: "the same handler on SQLTx, beside one on Tx", systems: []system{
			{name: "gulo", measure: measure.NewKeys(systems.GuloSealed(systems.WithSQLTx))},
			{name: "gulo-pgx", measure: measure.NewKeys(sealed)},
		}},
		{name: "route", work: "a net/http route that inserts a row in its own transaction", rounds: 9, systems: []system{
			{name: "gulo", measure: measure.NewKeys(systems.SealingRoute)},
			{name: "by-hand", measure: measure.NewKeys(systems.BehindHTTP(systems.ByHand))},
		}},
		{name: "queue", work: "durable sends, until all are handled", duration: 1500 * time.Millisecond, systems: []system{
			{name: "gulo", measure: measure.Deliveries(queue)},
			{"river", "defaults", measure.Deliveries(systems.River{Workers: 2000, Analyze: true}.Open)},
			{"river", "tuned", measure.Deliveries(systems.River{Workers: 2000, Cooldown: 2 * time.Millisecond, Poll: 20 * time.Millisecond, Analyze: true}.Open)},
			{"watermill", "log", measure.Deliveries(systems.Watermill{Batch: 1000, Poll: 10 * time.Millisecond}.Open)},
			{"watermill", "queue", measure.Deliveries(systems.Watermill{Batch: 1000, Poll: 10 * time.Millisecond, Queue: true}.Open)},
		}},
		{name: "queue-tx", work: "queue, and each message inserts a row as it is settled", duration: 1500 * time.Millisecond, systems: []system{
			{name: "gulo", measure: measure.Deliveries(systems.GuloSealedQueue(postgres.Defer))},
			{"river", "defaults", measure.Deliveries(systems.River{Workers: 2000, Analyze: true, Orders: true}.Open)},
			{"river", "tuned", measure.Deliveries(systems.River{Workers: 2000, Cooldown: 2 * time.Millisecond, Poll: 20 * time.Millisecond, Analyze: true, Orders: true}.Open)},
		}},
		{name: "saga", work: "instances of a saga of three steps, until all have finished", duration: 1500 * time.Millisecond, systems: []system{
			{name: "gulo", measure: measure.Deliveries(systems.GuloSaga)},
			{"dbos", "started", measure.Deliveries(systems.DBOSSaga{}.Open)},
			{"dbos", "awaited", measure.Deliveries(systems.DBOSSaga{Await: true}.Open)},
		}},

		{name: "limited", work: "queue, under a generous rate and limit, beside one with neither", extra: true, duration: 1500 * time.Millisecond, systems: []system{
			{name: "gulo", measure: measure.Deliveries(systems.GuloQueue{Rate: bus.Rate{Count: 1_000_000, Per: time.Second}, GlobalConcurrency: 1000}.Open)},
			{name: "gulo-unlimited", measure: measure.Deliveries(queue)},
		}},
		{name: "batch", work: "queue-tx with one statement for a batch, beside a transaction for each message", extra: true, duration: 1500 * time.Millisecond, systems: []system{
			{name: "gulo", measure: measure.Deliveries(systems.GuloBatches)},
			{name: "gulo-tx", measure: measure.Deliveries(systems.GuloSealedQueue(systems.WithTx))},
		}},
		{name: "hot-row", work: "deferred, and every call updates one row, beside the same on Tx", extra: true, duration: 1500 * time.Millisecond, systems: contenders(1)},
		{name: "crossed", work: "the same with two rows, in either order", extra: true, duration: 1500 * time.Millisecond, systems: contenders(2)},
		{name: "growth", work: "claim, on a full table and an empty one", extra: true, duration: 5 * time.Second, systems: []system{
			{name: "gulo", measure: measure.OnFullTable(gulo, o.liveKeys)},
			{name: "gulo-empty", measure: measure.OnEmptyTable(gulo)},
		}},
		{name: "waiting", work: "saga, beside many waiting instances and beside none", extra: true, rounds: 5, duration: 1500 * time.Millisecond, systems: []system{
			{name: "gulo", measure: measure.BesideWaiting(systems.GuloSaga, o.waiting)},
			{name: "gulo-empty", measure: measure.BesideWaiting(systems.GuloSaga, 0)},
		}},
		{name: "sweep", work: "claim with a short window, beside a fifth as long without sweeping", extra: true, rounds: 1, duration: 5 * time.Minute, systems: []system{
			{name: "gulo", measure: measure.Sustained(systems.Gulo{Window: o.window, SweepInterval: o.window / 2}.Open, o.window, 1)},
			{name: "gulo-unswept", measure: measure.Sustained(systems.Gulo{Window: o.window, SweepInterval: 1000 * time.Hour}.Open, o.window, 0.2)},
		}},
		{name: "backlog", work: "draining stored messages, beside a tenth as many", extra: true, systems: []system{
			{name: "gulo", measure: backlog(o.backlog)},
			{name: "gulo-tenth", measure: backlog(o.backlog / 10)},
		}},
		{name: "invoke", work: "Invoke with no policy and no store", extra: true, callers: []int{1}, duration: time.Second, systems: []system{
			{name: "gulo", measure: measure.InProcess(systems.GuloPlain)},
		}},
		{name: "stores", work: "claim, on each store", extra: true, systems: []system{
			{name: "gulo", measure: measure.NewKeys(gulo)},
			{name: "gulo-sqlite", measure: measure.NewKeys(systems.GuloSQLite)},
			{name: "gulo-redis", measure: measure.NewKeys(systems.GuloRedis)},
		}},
		{name: "nats", work: "JetStream publishes, until all are handled", extra: true, duration: time.Second, systems: []system{
			{name: "gulo", measure: measure.Deliveries(systems.GuloNATS)},
			{name: "nats.go", measure: measure.Deliveries(systems.BareNATS)},
		}},
		{name: "kafka", work: "queue-tx, through an outbox, a fake Kafka broker and an inbox", extra: true, duration: 1500 * time.Millisecond, systems: append([]system{
			{name: "gulo", measure: measure.Deliveries(systems.GuloKafka)},
			{name: "franz-go", measure: measure.Deliveries(systems.BareKafka)},
		}, forwarders(systems.WatermillKafka)...)},
		{name: "rabbitmq", work: "the same through a quorum queue of RabbitMQ", extra: true, duration: 1500 * time.Millisecond, systems: append([]system{
			{name: "gulo", measure: measure.Deliveries(rabbit.Gulo)},
			{name: "amqp091-go", measure: measure.Deliveries(rabbit.Bare)},
		}, forwarders(rabbit.Watermill)...)},
	}
}

func claimers(gulo measure.OpenService, behind func(measure.OpenService) measure.OpenService) []system {
	return []system{
		{name: "gulo", measure: measure.NewKeys(gulo)},
		{name: "one-insert", measure: measure.NewKeys(behind(systems.OneInsert))},
		{name: "insert-update", measure: measure.NewKeys(behind(systems.InsertUpdate))},
		{name: "dbos", measure: measure.NewKeys(behind(systems.DBOS))},
	}
}

// forwarders gives Watermill's outbox each of its schemas, with forwarders on an eighth or a quarter of
// the connections. More of them take from the senders and handlers, and are slower.
func forwarders(through func(systems.Forwarding) measure.OpenQueue) []system {
	variant := func(name string, queue bool, share float64) system {
		return system{"watermill", name, measure.Deliveries(through(systems.Forwarding{Batch: 1000, Poll: 10 * time.Millisecond, Queue: queue, Share: share}))}
	}
	return []system{
		variant("log-eighth", false, 0.125), variant("log-quarter", false, 0.25),
		variant("queue-eighth", true, 0.125), variant("queue-quarter", true, 0.25),
	}
}
