package gulokafka

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/observe"
)

// headerKey is where a handler finds the key of a record that names no group.
const headerKey = "kafka-key"

const timeoutsBeforeLeaving = 3

// batch is a [broker.Batch] of what one poll returned.
type batch struct {
	member   *member
	messages []broker.Message
	// records has one entry for each message, and polled has the markers of transactions as well.
	records, polled []*kgo.Record
}

// batchOf returns nil if there is nothing to store.
func (l *listener) batchOf(fetches kgo.Fetches) broker.Batch {
	b := &batch{member: l.member, polled: fetches.Records()}
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			origin := originOf(topic)
			for _, partition := range topic.Partitions {
				l.member.advance(partition)
				for _, record := range partition.Records {
					if !record.Attrs.IsControl() {
						b.records, b.messages = append(b.records, record), append(b.messages, l.read(origin, record))
					}
				}
			}
		}
	}
	if len(b.messages) == 0 {
		l.member.stored(b.polled)
		return nil
	}
	return b
}

// originOf names a topic in its records' IDs, which are stored data. Before Kafka 3.1 a fetch has no topic id.
func originOf(topic kgo.FetchTopic) string {
	if topic.TopicID == [16]byte{} {
		sum := fingerprint.Of([]byte(topic.Topic))
		return fmt.Sprintf("%x", sum[:16])
	}
	return fmt.Sprintf("%x", topic.TopicID)
}

func (l *listener) read(origin string, record *kgo.Record) broker.Message {
	header := make(broker.Header, len(record.Headers))
	for _, h := range record.Headers {
		header[h.Key] = append(header[h.Key], string(h.Value))
	}
	msg := broker.Message{
		Headers: broker.ReadHeaders(header), Body: record.Value, Expected: l.expected, Destination: record.Topic,
		// A log that loses its end gives old offsets to new records. Their epoch and time tell them apart.
		FallbackID:     fmt.Sprintf("%d-%d-%d-%d@%s", record.Partition, record.Offset, record.LeaderEpoch, record.Timestamp.UnixMilli(), origin),
		FallbackSentAt: record.Timestamp,
		Annotate: func(span observe.Span) {
			span.Set("messaging.destination.partition.id", strconv.Itoa(int(record.Partition)))
			span.SetInt("messaging.kafka.offset", int(record.Offset))
		},
	}
	if msg.Headers.One(broker.HeaderGroup) == "" {
		msg.Headers.Default(headerKey, string(record.Key))
	}
	if l.groupByKey {
		msg.FallbackGroup = string(record.Key)
	}
	if record.Value == nil {
		msg.Headers.Unreadable("the record is a tombstone, which has no value")
	}
	return msg
}

func (b *batch) Messages() []broker.Message { return b.messages }

func (b *batch) Acknowledge(from, to int) {
	if to == len(b.records) {
		b.member.stored(b.polled)
	} else {
		b.member.stored(b.records[from:to])
	}
	b.member.commit(b.member.listener.Host.Finishing)
}

// GiveBack has nothing to do: the partition's next owner starts at the committed offset.
func (b *batch) GiveBack(int) {}

// Hold lets the partitions go if the store stays away, since other instances may reach it. Until then the client's heartbeats keep them.
func (b *batch) Hold(context.Context) (release func()) {
	timer := time.AfterFunc(timeoutsBeforeLeaving*b.member.timeout, b.member.leave)
	return func() { timer.Stop() }
}
