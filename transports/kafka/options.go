package gulokafka

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gulobus/gulo/internal/broker"
)

// Options configures a transport. Only Brokers is required.
type Options struct {
	// Brokers holds the host and port of some of the cluster's brokers, from which the rest are learned.
	Brokers []string
	// ClientOptions are franz-go's own, for TLS, SASL, compression and the like. Each goes to the
	// clients that it concerns. Those on which the guarantee rests are overridden:
	// acknowledgements, isolation, commits, where reading begins, and what is consumed by which group.
	ClientOptions []kgo.Opt
	// Timeout bounds each wait for the cluster, such as for a record to be acknowledged. The default is 5 seconds.
	Timeout time.Duration
}

func (o Options) withDefaults() Options {
	o.Timeout = cmp.Or(o.Timeout, 5*time.Second)
	return o
}

func (o Options) producerOptions() []kgo.Opt {
	defaults := []kgo.Opt{
		kgo.ProducerLinger(0), // workers wait for their records, and those that meet share a request anyway
	}
	return o.clientOptions(defaults, isForConsumers,
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.AllowIdempotentProduceCancellation(), // the outbox sends again, and the inbox drops a second copy
	)
}

func (o Options) consumerOptions(required ...kgo.Opt) []kgo.Opt {
	defaults := []kgo.Opt{
		kgo.SessionTimeout(10 * time.Second), // how long a dead instance keeps its partitions
		kgo.HeartbeatInterval(time.Second),
		kgo.FetchMaxBytes(broker.MaxBatchBytes),
		kgo.FetchMaxWait(500 * time.Millisecond), // a newly assigned partition waits for the fetch in flight
	}
	return o.clientOptions(defaults, isForProducers, required...)
}

func (o Options) clientOptions(defaults []kgo.Opt, skip func(kgo.Opt) bool, required ...kgo.Opt) []kgo.Opt {
	quickRecovery := []kgo.Opt{kgo.RetryBackoffFn(broker.Backoff), kgo.MetadataMinAge(broker.RetryInterval)}
	users := slices.DeleteFunc(slices.Clone(o.ClientOptions), skip)
	return slices.Concat(quickRecovery, defaults, users, required, []kgo.Opt{kgo.SeedBrokers(o.Brokers...)})
}

func isForConsumers(option kgo.Opt) bool {
	switch option.(type) {
	case kgo.ConsumerOpt, kgo.GroupOpt:
		return true
	}
	return false
}

func isForProducers(option kgo.Opt) bool {
	_, is := option.(kgo.ProducerOpt)
	return is
}
