// Package testkafka gives a test a Kafka topic, and a plain client of it.
package testkafka

import (
	"context"
	"crypto/rand"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

// Topic is a topic of one test's own. Its name also serves as that of a consumer group.
type Topic struct {
	Name    string
	Brokers []string
	Client  *kgo.Client
	t       testing.TB
}

// MaxBytes is the largest batch of records that a Topic takes.
const MaxBytes = 64 << 10

// New creates a topic on the cluster whose brokers GULO_TEST_KAFKA lists, or else on a fake one.
func New(t testing.TB, partitions int32) *Topic {
	t.Helper()
	if brokers := os.Getenv("GULO_TEST_KAFKA"); brokers != "" {
		return On(t, strings.Split(brokers, ","), partitions)
	}
	return On(t, Fake(t).ListenAddrs(), partitions)
}

// Fake starts franz-go's imitation of a cluster of three brokers, on loopback ports.
func Fake(t testing.TB, options ...kfake.Opt) *kfake.Cluster {
	t.Helper()
	cluster, err := kfake.NewCluster(append(options, kfake.ListenFn(servers.ListenLingering))...)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

// On creates a topic on a cluster, and deletes it at cleanup. Its client writes to the partition that a record names.
func On(t testing.TB, brokers []string, partitions int32, options ...kgo.Opt) *Topic {
	t.Helper()
	topic := &Topic{Name: "gulo-test-" + rand.Text(), Brokers: brokers, t: t}
	topic.Client = topic.Connect(options...)
	topic.Create(partitions)
	t.Cleanup(topic.Delete)
	return topic
}

// Connect returns another client, which is closed at cleanup.
func (p *Topic) Connect(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(p.Brokers...), kgo.DefaultProduceTopic(p.Name),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.MetadataMinAge(50*time.Millisecond))...)
	require.NoError(p.t, err)
	p.t.Cleanup(client.Close)
	return client
}

// Create makes the topic, which must not exist.
func (p *Topic) Create(partitions int32) {
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = p.Name, partitions, -1
	topic.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "max.message.bytes", Value: new(strconv.Itoa(MaxBytes))}}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	testbus.Eventually(p.t, "the topic is created", func() bool { // a real cluster takes a moment to delete one
		response, err := request.RequestWith(p.t.Context(), p.Client)
		return err == nil && response.Topics[0].ErrorCode == 0
	})
	p.awaitPartitions(partitions)
}

func (p *Topic) awaitPartitions(count int32) {
	testbus.Eventually(p.t, "the partitions are there", func() bool { return len(p.partitions()) == int(count) })
	p.Client.PurgeTopicsFromClient(p.Name)
}

func (p *Topic) partitions() []kmsg.MetadataResponseTopicPartition {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &p.Name}}
	response, err := request.RequestWith(p.t.Context(), p.Client)
	require.NoError(p.t, err)
	return response.Topics[0].Partitions
}

// Delete removes the topic, if it exists.
func (p *Topic) Delete() {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames, request.Topics = []string{p.Name}, []kmsg.DeleteTopicsRequestTopic{{Topic: &p.Name}}
	_, err := request.RequestWith(context.Background(), p.Client)
	require.NoError(p.t, err)
}

// Grow raises the number of partitions.
func (p *Topic) Grow(partitions int32) {
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: p.Name, Count: partitions}}
	response, err := request.RequestWith(p.t.Context(), p.Client)
	require.NoError(p.t, err)
	require.NoError(p.t, kerr.ErrorForCode(response.Topics[0].ErrorCode))
	p.awaitPartitions(partitions)
}

// Produce writes records as a program without Gulo would.
func (p *Topic) Produce(records ...*kgo.Record) {
	require.NoError(p.t, p.Client.ProduceSync(p.t.Context(), records...).FirstErr())
}

// Lag returns how many offsets the group has yet to commit.
func (p *Topic) Lag() (lag int64) {
	ends, commits := kmsg.NewPtrListOffsetsRequest(), kmsg.NewPtrOffsetFetchRequest()
	ends.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.Name}}
	commits.Group, commits.Topics = p.Name, []kmsg.OffsetFetchRequestTopic{{Topic: p.Name}}
	for _, partition := range p.partitions() {
		const latest = -1
		end := kmsg.NewListOffsetsRequestTopicPartition()
		end.Partition, end.Timestamp = partition.Partition, latest
		ends.Topics[0].Partitions = append(ends.Topics[0].Partitions, end)
		commits.Topics[0].Partitions = append(commits.Topics[0].Partitions, partition.Partition)
	}
	committed, err := commits.RequestWith(p.t.Context(), p.Client)
	require.NoError(p.t, err)
	for _, topic := range committed.Topics {
		for _, partition := range topic.Partitions {
			lag -= max(partition.Offset, 0)
		}
	}
	written, err := ends.RequestWith(p.t.Context(), p.Client)
	require.NoError(p.t, err)
	for _, partition := range written.Topics[0].Partitions {
		lag += partition.Offset
	}
	return lag
}
