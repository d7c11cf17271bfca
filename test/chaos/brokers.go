package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/test/chaos/shop"
)

// memoryWatermark is the share of memory at which RabbitMQ raises its alarm, when no fault has lowered it.
const memoryWatermark = "0.6"

// brokers is Kafka and RabbitMQ, and the instances' proxy to each.
type brokers struct {
	kafka             *servers.Self
	rabbit            *servers.RabbitMQ
	toKafka, toRabbit *servers.Proxy
}

// startBrokers adds to config the way to each.
func (r *rig) startBrokers(ctx context.Context, config *shop.Config) (err error) {
	b := new(brokers)
	b.kafka, err = shop.StartKafka(ctx)
	if err != nil {
		return err
	}
	r.own(b.kafka.Close)
	b.rabbit, err = servers.StartRabbitMQ(ctx, "vm_memory_high_watermark.relative = "+memoryWatermark)
	if err != nil {
		return err
	}
	r.own(b.rabbit.Close)
	b.toKafka, err = r.startProxy(b.kafka.Addr())
	if err != nil {
		return err
	}
	b.toRabbit, err = r.startProxy(b.rabbit.Addr())
	if err != nil {
		return err
	}
	r.brokers = b
	config.KafkaAddr, config.RabbitURL = b.toKafka.Addr(), strings.Replace(b.rabbit.URL(), b.rabbit.Addr(), b.toRabbit.Addr(), 1)
	return nil
}

// drained fails if either holds a message that the instances have not stored.
func (b *brokers) drained(ctx context.Context) error {
	err := b.checkNoLag(ctx)
	if err == nil {
		err = b.checkNoneReady()
	}
	if err == nil {
		err = b.checkNoneUnacknowledged(ctx)
	}
	if err == nil {
		err = b.checkNoneReady() // a connection that ended meanwhile has given its messages back
	}
	return err
}

func (b *brokers) checkNoLag(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.kafka.Addr()))
	if err != nil {
		return err
	}
	defer client.Close()
	committed, err := committedRecords(ctx, client)
	if err != nil {
		return err
	}
	produced, err := producedRecords(ctx, client)
	switch {
	case err != nil:
		return err
	case produced == 0:
		return errors.New("no record has reached Kafka")
	case committed != produced:
		return fmt.Errorf("the Kafka group has committed %d of %d records, and is %s", committed, produced, describeGroup(ctx, client))
	}
	return nil
}

func describeGroup(ctx context.Context, client *kgo.Client) string {
	request := kmsg.NewPtrDescribeGroupsRequest()
	request.Groups = []string{shop.KafkaGroup}
	response, err := request.RequestWith(ctx, client)
	if err != nil || len(response.Groups) == 0 {
		return fmt.Sprint("not described: ", err)
	}
	return fmt.Sprintf("%s, with %d members", response.Groups[0].State, len(response.Groups[0].Members))
}

// committedRecords adds up the group's offsets.
func committedRecords(ctx context.Context, client *kgo.Client) (total int64, _ error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = shop.KafkaGroup
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return 0, err
	}
	err = kerr.ErrorForCode(response.ErrorCode)
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			total += max(partition.Offset, 0)
			err = errors.Join(err, kerr.ErrorForCode(partition.ErrorCode))
		}
	}
	return total, err
}

// producedRecords adds up the ends of the topic's partitions.
func producedRecords(ctx context.Context, client *kgo.Client) (total int64, _ error) {
	const latest = -1
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: shop.KafkaTopic}}
	for number := range int32(shop.KafkaPartitions) {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = number, latest
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, partition)
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return 0, err
	}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			total += partition.Offset
			err = errors.Join(err, kerr.ErrorForCode(partition.ErrorCode))
		}
	}
	return total, err
}

func (b *brokers) checkNoneReady() error {
	connection, err := amqp.Dial(b.rabbit.URL())
	if err != nil {
		return err
	}
	defer connection.Close()
	channel, err := connection.Channel()
	if err != nil {
		return err
	}
	queue, err := channel.QueueDeclarePassive(shop.RabbitQueue, true, false, false, false, nil)
	if err == nil && queue.Messages > 0 {
		return fmt.Errorf("RabbitMQ holds %d ready messages", queue.Messages)
	}
	return err
}

// checkNoneUnacknowledged asks the channels, since a quorum queue's own count is seconds old.
func (b *brokers) checkNoneUnacknowledged(ctx context.Context) error {
	output, err := b.rabbit.Control(ctx, "list_channels", "--silent", "messages_unacknowledged")
	for line := range strings.Lines(string(output)) {
		count, notCount := strconv.Atoi(strings.TrimSpace(line)) // Erlang may print warnings too
		if notCount == nil && count > 0 {
			return fmt.Errorf("a RabbitMQ channel holds %d unacknowledged messages", count)
		}
	}
	return err
}
