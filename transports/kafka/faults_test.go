package gulokafka_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testkafka"
	gulokafka "github.com/gulobus/gulo/transports/kafka"
)

// newFaultyService is always on a fake cluster, which can be told to fail.
func newFaultyService(t *testing.T, partitions int32) (*service, *kfake.Cluster) {
	t.Parallel()
	cluster := testkafka.Fake(t)
	return &service{Topic: testkafka.On(t, cluster.ListenAddrs(), partitions), t: t, store: testbus.SQLite(t)}, cluster
}

func TestAGroupThatIsDeniedShowsInHealthUntilItIsAllowed(t *testing.T) {
	t.Parallel()
	cluster := testkafka.Fake(t)
	topic := testkafka.On(t, cluster.ListenAddrs(), 1)
	denial := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	b := testbus.New(t, bus.Options{})
	gulokafka.New(b, gulokafka.Options{Brokers: topic.Brokers}, gulokafka.Listen("workers", topic.Name))
	require.NoError(t, b.Start(t.Context()))
	testbus.Eventually(t, "health names the denial", func() bool {
		return strings.Contains(testbus.Ready(t, b, false), "GROUP_AUTHORIZATION_FAILED")
	})
	denial.Remove()
	testbus.Ready(t, b, true)
}

func TestAFaultThatLastsShowsInHealthAndTheLogUntilItEnds(t *testing.T) {
	t.Parallel()
	for named, fault := range map[string]kfake.Fault{
		"KAFKA_STORAGE_ERROR":         {Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.KafkaStorageError},
		"its group's offsets":         {Keys: []kmsg.Key{kmsg.OffsetFetch}, Err: kerr.UnstableOffsetCommit},
		"offsets cannot be committed": {Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.OffsetMetadataTooLarge},
	} {
		t.Run(named, func(t *testing.T) {
			s, cluster := newFaultyService(t, 1)
			fault.Count = -1
			lasting := cluster.Fault(fault)
			s.Produce(records(0, "a")...)
			b := s.build()
			require.NoError(t, b.Start(t.Context()))
			testbus.Eventually(t, "health names the fault", func() bool { return strings.Contains(testbus.Ready(t, b, false), named) })
			testbus.Eventually(t, "the log names it", func() bool { return len(s.log.With(named)) > 0 })
			lasting.Remove()
			s.handledOnce("a")
			testbus.Ready(t, b, true)
		})
	}
}

func TestAPartitionThatTakesNothingHoldsUpNoOther(t *testing.T) {
	s, cluster := newFaultyService(t, 2)
	s.queues = map[string]bus.QueueOptions{gulokafka.Queue: {Concurrency: 2}}
	b := s.start()
	sick := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{0}, Err: kerr.NotEnoughReplicas, Count: -1})
	groups, byKey := map[int][]string{}, kgo.StickyKeyPartitioner(nil).ForTopic(s.Name)
	for _, name := range testbus.Numbered("", 200) {
		partition := byKey.Partition(&kgo.Record{Key: []byte(name)}, 2)
		groups[partition] = append(groups[partition], name)
	}
	for _, name := range groups[0] { // were each to hold a worker until it timed out, they would outlast the test's patience
		require.NoError(t, b.Send(t.Context(), job{Name: name}, bus.Group(name)))
	}
	require.NoError(t, b.Send(t.Context(), job{Name: "well"}, bus.Group(groups[1][0])))
	s.jobs.Await(t, "well")
	assert.Len(t, s.log.With("destination="+s.Name+"/0"), 1)
	sick.Remove()
	s.handledOnce(append(groups[0], "well")...)
}

// cutOffStore is a store as seen by one instance that cannot write to it.
type cutOffStore struct {
	durability.Store
	cutOff atomic.Bool
}

func (s *cutOffStore) Enqueue(ctx context.Context, entries []durability.Entry) error {
	if s.cutOff.Load() {
		return errors.New("no route to the store")
	}
	return s.Store.Enqueue(ctx, entries)
}

func TestAnInstanceThatCannotStoreLeavesItsPartitionsAndComesBack(t *testing.T) {
	s := newService(t, 1)
	shared := s.store
	cut := &cutOffStore{Store: shared}
	cut.cutOff.Store(true)
	s.store = cut
	s.start()
	s.Produce(records(0, "a")...)
	testbus.Eventually(t, "it holds the record", func() bool { return len(s.log.With("cannot be stored")) > 0 })
	s.store = shared
	other := s.start()
	s.handledOnce("a")

	require.NoError(t, other.Stop(t.Context()))
	cut.cutOff.Store(false)
	s.Produce(records(0, "b")...)
	s.handledOnce("a", "b")
}
