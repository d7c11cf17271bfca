package systems

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
	"github.com/gulobus/gulo/bus"
	gulokafka "github.com/gulobus/gulo/transports/kafka"
)

const topicName = "echo"

// startKafka starts a fake broker on loopback, and returns its address. Watermill handles
// one message of a partition at a time, so the topic has a partition for each connection.
func startKafka(r *rig.Round) ([]string, error) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(int32(r.Connections), topicName))
	if err != nil {
		return nil, err
	}
	r.DeferStop(cluster.Close)
	return cluster.ListenAddrs(), nil
}

// GuloKafka sends through the outbox to a topic, and listens to it through the inbox.
func GuloKafka(ctx context.Context, r *rig.Round) (measure.Queue, error) {
	brokers, err := startKafka(r)
	if err != nil {
		return measure.Queue{}, err
	}
	return guloThrough(ctx, r, func(b *bus.Bus) {
		gulokafka.New(b, gulokafka.Options{Brokers: brokers}, gulokafka.Route[echo](topicName), gulokafka.Listen(consumerName, topicName))
	})
}

// BareKafka waits for each record's acknowledgement, and consumes in a group. It has no inbox, so a redelivery runs again.
func BareKafka(ctx context.Context, r *rig.Round) (measure.Queue, error) {
	brokers, err := startKafka(r)
	if err != nil {
		return measure.Queue{}, err
	}
	producer, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.RequiredAcks(kgo.AllISRAcks()), kgo.ProducerLinger(0))
	if err != nil {
		return measure.Queue{}, err
	}
	r.DeferStop(producer.Close)
	consumer, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumerGroup(consumerName), kgo.ConsumeTopics(topicName))
	if err != nil {
		return measure.Queue{}, err
	}
	var polling sync.WaitGroup
	r.DeferStop(polling.Wait)
	r.DeferStop(consumer.Close)
	polling.Go(func() {
		for closed := false; !closed && ctx.Err() == nil; {
			fetches := consumer.PollFetches(ctx)
			fetches.EachRecord(func(record *kgo.Record) { handleBody(r, record.Value) })
			closed = fetches.IsClientClosed()
		}
	})
	return bare(func(ctx context.Context, body []byte) error {
		return producer.ProduceSync(ctx, &kgo.Record{Topic: topicName, Value: body}).FirstErr()
	}), nil
}

// WatermillKafka forwards with watermill-kafka, whose one subscription reads the partitions side by side.
func WatermillKafka(f Forwarding) measure.OpenQueue {
	return func(ctx context.Context, r *rig.Round) (measure.Queue, error) {
		brokers, err := startKafka(r)
		if err != nil {
			return measure.Queue{}, err
		}
		producing := kafka.DefaultSaramaSyncPublisherConfig()
		producing.Producer.RequiredAcks = sarama.WaitForAll
		publisher, err := kafka.NewPublisher(kafka.PublisherConfig{
			Brokers: brokers, Marshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: producing,
		}, errorsOnly)
		if err != nil {
			return measure.Queue{}, err
		}
		r.DeferClose(publisher.Close)

		consuming := kafka.DefaultSaramaSubscriberConfig()
		consuming.Consumer.Offsets.Initial = sarama.OffsetOldest
		consuming.Consumer.MaxWaitTime = 100 * time.Millisecond // a partition that fell behind waits for the fetch in flight
		subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
			Brokers: brokers, Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: consuming, ConsumerGroup: consumerName,
		}, errorsOnly)
		if err != nil {
			return measure.Queue{}, err
		}
		return f.through(ctx, r, pubSub{topic: topicName, publisher: publisher, subscriber: subscriber, subscriptions: 1})
	}
}
