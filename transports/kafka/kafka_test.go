package gulokafka_test

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/internal/testkit/testkafka"
	gulokafka "github.com/gulobus/gulo/transports/kafka"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type job = testbus.Job

// service is the instances that share a topic, a group and a store.
type service struct {
	*testkafka.Topic
	t     *testing.T
	store durability.Store
	// client is the user's own options.
	client []kgo.Opt
	queues map[string]bus.QueueOptions
	jobs   testbus.Jobs
	log    testbus.Log
}

func newService(t *testing.T, partitions int32) *service {
	t.Parallel()
	return &service{Topic: testkafka.New(t, partitions), t: t, store: testbus.SQLite(t)}
}

func (s *service) build(options ...gulokafka.ListenOption) *bus.Bus {
	b := testbus.New(s.t, bus.Options{
		Store: s.store, Queues: s.queues, Telemetry: s.log.Telemetry(),
		Retry: []handlers.RetryRule{{Attempts: 100, Delay: 50 * time.Millisecond, MaxDelay: time.Second}},
	})
	b.Register(handlers.Command(s.jobs.Handle))
	gulokafka.New(b, gulokafka.Options{Brokers: s.Brokers, ClientOptions: s.client, Timeout: 2 * time.Second},
		gulokafka.Route[job](s.Name), gulokafka.Listen(s.Name, s.Name, append(options, gulokafka.As[job]())...))
	return b
}

func (s *service) start(options ...gulokafka.ListenOption) *bus.Bus {
	b := s.build(options...)
	require.NoError(s.t, b.Start(s.t.Context()))
	testbus.Ready(s.t, b, true)
	return b
}

func records(partition int32, names ...string) (all []*kgo.Record) {
	for _, name := range names {
		all = append(all, &kgo.Record{Partition: partition, Value: fmt.Appendf(nil, `{"name":%q}`, name)})
	}
	return all
}

// handledOnce waits until the group has no lag, and checks that exactly these jobs ran.
func (s *service) handledOnce(names ...string) {
	s.t.Helper()
	s.jobs.Await(s.t, names...)
	testbus.Eventually(s.t, "the group has no lag", func() bool { return s.Lag() == 0 })
	testbus.Idle(s.t, s.store)
	assert.Len(s.t, s.jobs.Names(), len(names))
}

func TestRebalancesUnderLoadKeepEachKeyOnceAndInOrder(t *testing.T) {
	const partitions = 4
	s := newService(t, partitions)
	s.store, _ = testbus.Postgres(t)
	var sent []string
	done, producing := make(chan struct{}), sync.WaitGroup{}
	stopProducing := sync.OnceFunc(func() {
		close(done)
		producing.Wait()
	})
	defer stopProducing()
	producing.Go(func() {
		for n := 0; ; n++ {
			record := records(int32(n%partitions), fmt.Sprintf("%d/%06d", n%partitions, n))[0]
			record.Key = []byte{'k', byte('0' + n%partitions)}
			assert.NoError(t, s.Client.ProduceSync(context.Background(), record).FirstErr())
			sent = append(sent, fmt.Sprintf("%d/%06d", n%partitions, n))
			select {
			case <-done:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	})
	last := s.start(gulokafka.GroupByKey())
	for range 3 {
		next, before := s.start(gulokafka.GroupByKey()), len(s.jobs.Names())
		testbus.Eventually(t, "both work", func() bool { return len(s.jobs.Names()) > before+60 })
		require.NoError(t, last.Stop(t.Context()))
		last = next
	}
	stopProducing()

	s.handledOnce(sent...)
	byKey := map[byte][]string{}
	for _, name := range s.jobs.Names() {
		byKey[name[0]] = append(byKey[name[0]], name)
	}
	for _, names := range byKey {
		assert.IsIncreasing(t, names)
	}
}

func TestATopicMadeAnewIsReadFromItsStartAndWrittenToAgain(t *testing.T) {
	s := newService(t, 1)
	b := s.start()
	require.NoError(t, b.Send(t.Context(), job{Name: "sent before"}))
	s.Produce(records(0, "a")...)
	s.handledOnce("sent before", "a")

	s.Delete()
	assert.Contains(t, testbus.Ready(t, b, false), "UNKNOWN_TOPIC")
	s.Create(1)
	s.Produce(records(0, "b", "c", "d")...) // at the offsets of the old ones, and past the one committed
	require.NoError(t, b.Send(t.Context(), job{Name: "sent after"}))
	s.handledOnce("sent before", "a", "b", "c", "d", "sent after")
	testbus.Ready(t, b, true)
}

// A cluster forgets a deleted topic's offsets, but a member that has not noticed can commit them again.
func TestAnOffsetCommittedForAnEarlierTopicIsIgnored(t *testing.T) {
	s := newService(t, 1)
	s.Produce(records(0, "a", "b", "c")...)
	s.commit(2, "gulo-topic:0123456789abcdef0123456789abcdef")
	s.start()
	s.handledOnce("a", "b", "c")
}

func TestAGroupTakenOverFromAnotherClientGoesOnWhereItWas(t *testing.T) {
	s := newService(t, 1)
	s.Produce(records(0, "a", "b", "c")...)
	s.commit(2, "")
	s.start()
	s.handledOnce("c")
}

func (s *service) commit(offset int64, metadata string) {
	client := s.Connect(kgo.ConsumerGroup(s.Name), kgo.ConsumeTopics(s.Name), kgo.DisableAutoCommit())
	defer client.Close()
	record := client.PollRecords(s.t.Context(), 1).Records()[0]
	record.Offset, record.LeaderEpoch = offset-1, -1 // with an epoch, the cluster could say where the logs part
	require.NoError(s.t, client.CommitRecords(kgo.PreCommitFnContext(s.t.Context(), func(request *kmsg.OffsetCommitRequest) error {
		request.Topics[0].Partitions[0].Metadata = &metadata
		return nil
	}), record))
}

func TestAnOffsetBeforeTheLogResumesAtItsStartAndSaysWhatIsGone(t *testing.T) {
	s := newService(t, 1)
	s.Produce(records(0, "read", "removed")...)
	s.Produce(records(0, "a", "b")...)
	s.commit(1, "")
	request := kmsg.NewPtrDeleteRecordsRequest()
	request.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: s.Name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 2}}}}
	_, err := request.RequestWith(t.Context(), s.Client)
	require.NoError(t, err)

	s.start()
	s.handledOnce("a", "b")
	assert.Len(t, s.log.With("removed records before they were read"), 1)
}

func TestAnOffsetPastTheLogSkipsNothing(t *testing.T) {
	s := newService(t, 1)
	s.client = []kgo.Opt{kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd())}
	s.Produce(records(0, "a", "b")...)
	s.commit(1000, "")
	s.start()
	s.handledOnce("a", "b")
}

func TestANewGroupStartsAtTheOldestRecordWhateverTheClientOptionsSay(t *testing.T) {
	s := newService(t, 1)
	s.client = []kgo.Opt{kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd())}
	s.Produce(records(0, "a", "b")...)
	s.start()
	s.handledOnce("a", "b")
}

func TestAnAddedPartitionIsReadFromItsStart(t *testing.T) {
	s := newService(t, 1)
	s.start()
	s.Grow(2)
	s.Produce(records(1, "a", "b")...)
	s.handledOnce("a", "b")
}

func TestAnAbortedTransactionIsNeverHandled(t *testing.T) {
	s := newService(t, 1)
	s.start()
	producer := s.Connect(kgo.TransactionalID(s.Name))
	for _, name := range []string{"aborted", "committed", "aborted last"} {
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), records(0, name)...).FirstErr())
		require.NoError(t, producer.EndTransaction(t.Context(), name == "committed"))
	}
	s.handledOnce("committed")
}

func TestKcatCanWriteAndRead(t *testing.T) {
	s := newService(t, 1)
	program, err := exec.LookPath("kcat")
	if err != nil {
		testenv.Require(t, fmt.Errorf("kcat is %w", servers.ErrNotInstalled))
	}
	kcat := func(input string, args ...string) string {
		ctx, cancel := context.WithTimeout(t.Context(), testbus.Patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, program, append([]string{"-q", "-b", strings.Join(s.Brokers, ","), "-t", s.Name}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	b := s.start()
	kcat(`order-1|{"name":"from kcat"}`, "-P", "-K", "|", "-H", "Idempotency-Key=import-1")
	got := s.jobs.Await(t, "from kcat")
	assert.Equal(t, "import-1", got.Key)
	assert.Equal(t, map[string]string{"kafka-key": "order-1"}, got.Headers)

	require.NoError(t, b.Send(t.Context(), job{Name: "to kcat"}, bus.Group("order-2")))
	s.jobs.Await(t, "to kcat")
	read := kcat("", "-C", "-o", "1", "-c", "1", "-f", "%k %s %h")
	assert.Contains(t, read, `order-2 {"name":"to kcat"}`)
	assert.Contains(t, read, "Gulo-Name=jobs.run")
}

func TestContentTypeOverridesAForeignHeaderAndNotGulosOwn(t *testing.T) {
	s := newService(t, 1)
	b := s.start(gulokafka.ContentType("application/vnd.jobs+json"))
	record := records(0, "foreign")[0]
	record.Headers = []kgo.RecordHeader{{Key: "content-type", Value: []byte("text/plain")}, {Key: "null"}}
	s.Produce(record)
	require.NoError(t, b.Send(t.Context(), job{Name: "own"}))
	assert.Equal(t, "application/vnd.jobs+json", s.jobs.Await(t, "foreign").ContentType)
	assert.Equal(t, "application/json", s.jobs.Await(t, "own").ContentType)
}

func TestStartNamesEveryMistake(t *testing.T) {
	s := newService(t, 1)
	failure := func(options gulokafka.Options, endpoints ...gulokafka.Endpoint) string {
		b := testbus.New(t, bus.Options{})
		gulokafka.New(b, options, endpoints...)
		err := b.Start(t.Context())
		require.Error(t, err)
		return err.Error()
	}
	all := failure(gulokafka.Options{Timeout: -1}, gulokafka.Endpoint{}, gulokafka.Route[job]("a b"),
		gulokafka.Listen("", "t"), gulokafka.Listen("g", "t"), gulokafka.Listen("g", "t", gulokafka.As[job]()))
	for _, part := range []string{"Brokers is empty", "Timeout", "zero Endpoint", `topic "a b"`, "group is empty", "declared twice", "jobs.run"} {
		assert.Contains(t, all, part)
	}
	assert.NotContains(t, failure(gulokafka.Options{Brokers: []string{"user:hunter2@" + s.Brokers[0]}}), "hunter2")
	assert.Contains(t, failure(gulokafka.Options{Brokers: s.Brokers, ClientOptions: []kgo.Opt{kgo.TransactionalID("x")}}), "transactional")
	all = failure(gulokafka.Options{Brokers: s.Brokers, ClientOptions: []kgo.Opt{
		kgo.ManualFlushing(), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.InstanceID("pod-1"),
	}}, gulokafka.Listen("g", "one"), gulokafka.Listen("g", "two"))
	for _, part := range []string{"ManualFlushing", "RecordPartitioner", "InstanceID"} {
		assert.Contains(t, all, part)
	}
	assert.Contains(t, failure(gulokafka.Options{Brokers: s.Brokers}, gulokafka.Listen("g", s.Name+"-typo")), s.Name+"-typo")
}
