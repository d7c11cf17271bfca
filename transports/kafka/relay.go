package gulokafka

import (
	"context"
	"errors"
	"reflect"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

// The reasons for which a message does not leave, beside those of every broker.
const (
	reasonNoTopic  = "NO_TOPIC"
	reasonRejected = "TOPIC_REJECTED"
)

// relay takes messages from the outbox to one topic.
type relay struct {
	transport *Transport
	topic     string
	budget    *broker.Budget
	// byKey hashes a key as the client does by default.
	byKey kgo.TopicPartitioner

	// mu makes the workers share one look at the topic.
	mu       sync.Mutex
	state    topicState
	lookedAt time.Time // zero if the next delivery must look
	lookErr  error
}

func (t *Transport) addRelay(messageType reflect.Type, topic string) {
	if t.relays[topic] == nil {
		t.relays[topic] = &relay{transport: t, topic: topic, budget: broker.NewBudget(), byKey: kgo.StickyKeyPartitioner(nil).ForTopic(topic)}
	}
	t.bus.Route(messageType, port.Relay{Queue: Queue, Deliver: t.relays[topic].deliver})
}

func (r *relay) deliver(ctx context.Context, envelope message.Envelope) (err error) {
	t := r.transport
	c := t.client.Load()
	if c == nil {
		return r.classify(broker.ErrNotPrepared)
	}
	var partitions int
	t.host.Await(ctx, t.options.Timeout, func() bool {
		partitions, err = r.look(c)
		return err == nil || isMistake(err)
	})
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return broker.Rejected(&message.Error{Code: message.FailedPrecondition, Reason: reasonNoTopic, Text: "Kafka has no topic " + r.topic, Cause: err})
	}
	if err != nil {
		return r.classify(err)
	}
	return t.host.Publish(ctx, r.destinationOf(envelope.Group, partitions), func() error { return r.deliverOn(ctx, c, envelope) })
}

// destinationOf names a group's partition, since one can fail alone. A message without a group may go to any.
func (r *relay) destinationOf(group string, partitions int) string {
	if group == "" || partitions == 0 {
		return r.topic
	}
	return r.topic + "/" + strconv.Itoa(r.byKey.Partition(&kgo.Record{Key: []byte(group)}, partitions))
}

func (r *relay) deliverOn(ctx context.Context, c *client, envelope message.Envelope) (err error) {
	ctx, publication := r.transport.host.StartPublication(ctx, r.topic, &envelope)
	defer func() { publication.End(ctx, err) }()
	header := broker.Encode(envelope)
	record := newRecord(r.topic, header, envelope)
	err = r.produce(ctx, c, record, func() (func(), error) { return r.budget.Reserve(ctx, header, envelope.Body) })
	if isRefusal(err) { // which fails every record that waits for the same partition
		record = newRecord(r.topic, header, envelope)
		err = r.produce(ctx, c, record, func() (func(), error) { return r.budget.ReserveAll(ctx) })
	}
	if err != nil {
		r.lookAgain()
		return r.classify(err)
	}
	publication.Span.Set("messaging.destination.partition.id", strconv.Itoa(int(record.Partition)))
	publication.Span.SetInt("messaging.kafka.offset", int(record.Offset))
	return nil
}

// look returns why the topic cannot be written to. It asks the cluster only at first and after a failure.
func (r *relay) look(c *client) (partitions int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.lookedAt.IsZero() && (r.lookErr == nil || time.Since(r.lookedAt) < broker.RetryInterval/2) {
		return r.state.partitions, r.lookErr
	}
	state, err := c.describe(c.Context(), r.topic)
	if err == nil {
		if r.state.partitions > 0 && (state.id != r.state.id || errors.Is(r.lookErr, kerr.UnknownTopicOrPartition)) {
			c.PurgeTopicsFromProducing(r.topic) // a client never adopts a topic that was made anew
		}
		r.state = state
	}
	r.lookedAt, r.lookErr = time.Now(), err
	return r.state.partitions, err
}

func (r *relay) lookAgain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lookErr == nil {
		r.lookedAt = time.Time{}
	}
}

func newRecord(topic string, header broker.Header, envelope message.Envelope) *kgo.Record {
	record := &kgo.Record{Topic: topic, Value: envelope.Body, Headers: make([]kgo.RecordHeader, 0, len(header))}
	if record.Value == nil {
		record.Value = []byte{} // nil is a tombstone
	}
	if envelope.Group != "" {
		record.Key = []byte(envelope.Group) // an empty one would put all records in one partition
	}
	for name, values := range header {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(values[0])})
	}
	return record
}

// produce gives up in time. The client may hold the record for longer, and its reservation lasts as long.
func (r *relay) produce(ctx context.Context, c *client, record *kgo.Record, reserve func() (release func(), err error)) error {
	release, err := reserve()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	done := make(chan error, 1)
	c.Produce(ctx, record, func(_ *kgo.Record, err error) {
		release()
		done <- err
	})
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func isTooLarge(err error) bool { return isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge) }

func isRefusal(err error) bool {
	return isTooLarge(err) || isAny(err, kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.InvalidTopicException,
		kerr.PolicyViolation, kerr.UnsupportedForMessageFormat,
		kerr.CorruptMessage) // what older brokers call an invalid record
}

func (r *relay) classify(err error) error {
	switch {
	case isTooLarge(err):
		return broker.Refused(&message.Error{
			Code: message.ResourceExhausted, Reason: refusal.BodyTooLarge, Text: "the record is too large for topic " + r.topic, Cause: err,
		})
	case isRefusal(err):
		return broker.Refused(&message.Error{
			Code: message.FailedPrecondition, Reason: reasonRejected, Text: "topic " + r.topic + " rejected the record", Cause: err,
		})
	case isDenial(err):
		return broker.Outage(broker.Denied("Kafka does not let this service write to topic "+r.topic, err))
	}
	return broker.Outage(broker.Unavailable("Kafka is unavailable", err))
}
