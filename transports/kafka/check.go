package gulokafka

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/manifest"
)

var legalTopic = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

func (t attached) Check() (operations []manifest.Operation, errs []error) {
	t.checkOptions(broker.FindingsOf("Kafka options", &errs))
	for _, topic := range slices.Sorted(maps.Keys(t.relays)) {
		checkTopic(broker.FindingsOf("Kafka route to "+topic, &errs), topic)
	}
	for i, l := range t.listeners {
		found := broker.FindingsOf("Kafka listener "+l.Name(), &errs)
		found.AddIf(slices.ContainsFunc(t.listeners[:i], func(other *listener) bool { return other.Name() == l.Name() }),
			"it is declared twice: give each listener of a topic a group of its own")
		checkTopic(found, l.Endpoint)
		if err := text.CheckName(l.Group); err != nil {
			found.Add(fmt.Errorf("the name of its group %w", err))
		}
		operation, name := l.Describe(t.bus, manifest.KindKafka, l.messageType, found)
		operations, l.expected.Name = append(operations, operation), name
	}
	return operations, errs
}

func (t *Transport) checkOptions(found broker.Findings) {
	o := t.options
	found.AddIf(o.Timeout < 0, "Timeout cannot be negative")
	found.AddIf(t.hasZeroEndpoint, "a zero Endpoint was given: make one with Route or Listen")
	switch {
	case len(o.Brokers) == 0:
		found.AddIf(true, "Brokers is empty: give the host and port of at least one")
	case slices.ContainsFunc(o.Brokers, func(address string) bool { return address == "" || strings.ContainsAny(address, "@/, ") }):
		// The address is not quoted, since it may hold a password.
		found.AddIf(true, "each of Brokers must be one host and port, such as kafka-1:9092; TLS and credentials go in ClientOptions")
	case slices.Contains(o.ClientOptions, nil):
		found.AddIf(true, "one of ClientOptions is nil")
	default:
		found.Add(kgo.ValidateOpts(o.consumerOptions(kgo.ConsumerGroup("any"), kgo.DisableAutoCommit())...))
		t.checkProducer(found)
		t.checkInstanceID(found)
	}
}

// checkProducer reads the settings from a client, which is the only way to. One that is not used does not connect.
func (t *Transport) checkProducer(found broker.Findings) {
	c, err := kgo.NewClient(t.options.producerOptions()...)
	if err != nil {
		found.Add(err)
		return
	}
	defer c.Close()
	found.AddIf(c.OptValue(kgo.ManualFlushing) == true, "ClientOptions has ManualFlushing, with which nothing would be sent")
	partitioner, _ := c.OptValue(kgo.RecordPartitioner).(kgo.Partitioner)
	found.AddIf(partitioner == nil || !partitioner.ForTopic("any").RequiresConsistency(&kgo.Record{Key: []byte("group")}),
		"ClientOptions has a RecordPartitioner that spreads one key over partitions, which would break a group's order")
}

func (t *Transport) checkInstanceID(found broker.Findings) {
	c, err := kgo.NewClient(t.options.consumerOptions(kgo.ConsumerGroup(""), kgo.ConsumeTopics())...)
	if err != nil {
		return // it has been reported
	}
	defer c.Close()
	groups := map[string]bool{}
	for _, l := range t.listeners {
		found.AddIf(groups[l.Group] && c.OptValue(kgo.InstanceID) != "",
			"two listeners have the group %q, and with one InstanceID each would throw the other out: give each a group of its own", l.Group)
		groups[l.Group] = true
	}
}

func checkTopic(found broker.Findings, topic string) {
	found.AddIf(!legalTopic.MatchString(topic) || topic == "." || topic == "..",
		"the name of topic %q must be 1 to 249 ASCII letters, digits, dots, underscores and hyphens", topic)
}
