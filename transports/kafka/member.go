package gulokafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/gulobus/gulo/internal/broker"
)

// markPrefix begins a committed offset's metadata, and the id of the topic that the offset
// belongs to follows. It is stored data. Kafka itself knows an offset only by its topic's name.
const markPrefix = "gulo-topic:"

var (
	errNotJoined = fmt.Errorf("%w to let it join its group", broker.ErrNotPrepared)
	errNoOffsets = errors.New("the cluster has not told the listener its group's offsets")
)

// member is a listener's place in its consumer group.
//
// A rebalance never waits for the store. An instance may therefore store records of a partition that
// it has just lost, and the inbox drops whichever copy comes second. Both store in order, so order holds.
type member struct {
	*client
	listener   *listener
	topicID    [16]byte
	partitions int
	// standing says why the group does not have this member.
	standing broker.Condition
	// hasLeft says that it gave up its partitions, and must be replaced.
	hasLeft                           atomic.Bool
	fetching, positioning, committing trouble

	mu sync.Mutex
	// next holds, for each partition that is assigned, the offset to be read next, or -1 if that is not known.
	next map[int32]int64
	// uncommitted holds the offsets that follow what is stored.
	uncommitted map[int32]kgo.EpochOffset
	// obsolete holds the partitions whose committed offsets belong to an earlier topic of this name.
	obsolete map[int32]bool
}

func join(l *listener, topic topicState) (_ *member, err error) {
	m := &member{
		listener: l, topicID: topic.id, partitions: topic.partitions,
		next: map[int32]int64{}, uncommitted: map[int32]kgo.EpochOffset{},
	}
	m.standing.Set(errNotJoined)
	options := l.transport.options
	m.client, err = newClient(options.consumerOptions(
		kgo.ConsumerGroup(l.Group), kgo.ConsumeTopics(l.Endpoint), kgo.DisableAutoCommit(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepRetryableFetchErrors(),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.RewindOffset(time.Minute)),
		kgo.KeepControlRecords(), // so that the group gets past a transaction's marker, and shows no lag
		kgo.OnPartitionsAssigned(m.assigned), kgo.OnPartitionsRevoked(m.revoked), kgo.OnPartitionsLost(m.revoked),
		kgo.OnOffsetsFetched(m.readMarks), kgo.AdjustFetchOffsetsFn(m.restartObsolete),
		kgo.WithHooks(groupErrors{m}),
	), options.Timeout)
	if err != nil {
		return nil, err
	}
	return m, nil
}

// groupErrors is franz-go's hook for a member that has fallen out of its group.
// Embedding the member would bring its client's hooks too, before it has a client.
type groupErrors struct{ of *member }

func (hook groupErrors) OnGroupManageError(err error) {
	hook.of.standing.Set(fmt.Errorf("group %s: %w", hook.of.listener.Group, err))
}

func (m *member) assigned(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, partition := range topics[m.listener.Endpoint] {
		m.next[partition] = -1
		m.positioning.note(errNoOffsets)
	}
	m.standing.Set(nil)
}

func (m *member) revoked(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, partition := range topics[m.listener.Endpoint] {
		delete(m.next, partition)
		delete(m.uncommitted, partition) // a late commit would take the next owner's back
	}
	if len(m.next) == 0 {
		m.positioning.end()
	}
}

func (m *member) mark() string { return fmt.Sprintf("%s%x", markPrefix, m.topicID) }

func (m *member) readMarks(_ context.Context, _ *kgo.Client, response *kmsg.OffsetFetchResponse) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.obsolete = map[int32]bool{}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			mark := partition.Metadata
			if mark != nil && strings.HasPrefix(*mark, markPrefix) && *mark != m.mark() && m.topicID != [16]byte{} {
				m.obsolete[partition.Partition] = true
			}
		}
	}
	return nil
}

func (m *member) restartObsolete(_ context.Context, topics map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.positioning.end()
	offsets := topics[m.listener.Endpoint]
	for partition, offset := range offsets {
		if m.obsolete[partition] {
			offsets[partition] = kgo.NewOffset().AtStart()
		} else {
			m.next[partition] = max(offset.EpochOffset().Offset, -1)
		}
	}
	return topics, nil
}

// poll waits for records, and only briefly outside the group, so that health follows soon on joining it.
func (m *member) poll(ctx context.Context) kgo.Fetches {
	wait := idleWait
	if m.standing.Err() != nil {
		wait = joinWait
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	defer m.AllowRebalance() // in case ClientOptions block them
	return m.PollRecords(ctx, broker.MaxBatchMessages)
}

// advance notes that a partition's records have been polled, and warns of any before them that are gone unread.
func (m *member) advance(fetched kgo.FetchPartition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	expected, assigned := m.next[fetched.Partition]
	if !assigned || len(fetched.Records) == 0 {
		return
	}
	m.next[fetched.Partition] = fetched.Records[len(fetched.Records)-1].Offset + 1
	if expected >= 0 && fetched.Records[0].Offset > expected && fetched.LogStartOffset > expected {
		m.listener.Host.Log.Error("Kafka removed records before they were read: raise the topic's retention",
			"listener", m.listener.Name(), "partition", fetched.Partition, "from", expected, "before", fetched.LogStartOffset)
	}
}

// stored notes that records, and all before them, are in the store.
func (m *member) stored(records []*kgo.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, record := range records {
		if _, assigned := m.next[record.Partition]; assigned {
			m.uncommitted[record.Partition] = kgo.EpochOffset{Epoch: record.LeaderEpoch, Offset: record.Offset + 1}
		}
	}
}

// commit keeps what it fails to commit for the next call. If there is none, the records come again, and the inbox drops them.
func (m *member) commit(ctx context.Context) {
	m.mu.Lock()
	offsets := maps.Clone(m.uncommitted)
	m.mu.Unlock()
	if len(offsets) == 0 || m.hasLeft.Load() {
		m.committing.end()
		return
	}
	ctx, cancel := context.WithTimeout(kgo.PreCommitFnContext(ctx, m.addMarks), m.timeout)
	defer cancel()
	m.CommitOffsetsSync(ctx, map[string]map[int32]kgo.EpochOffset{m.listener.Endpoint: offsets}, m.committed)
}

func (m *member) addMarks(request *kmsg.OffsetCommitRequest) error {
	if m.topicID == [16]byte{} {
		return nil
	}
	for _, topic := range request.Topics {
		for i := range topic.Partitions {
			topic.Partitions[i].Metadata = new(m.mark())
		}
	}
	return nil
}

func (m *member) committed(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
	if err == nil {
		err = m.forgetCommitted(response)
	}
	if err != nil {
		m.committing.note(fmt.Errorf("its offsets cannot be committed: %w", err))
	}
}

// forgetCommitted returns the first refusal.
func (m *member) forgetCommitted(response *kmsg.OffsetCommitResponse) (first error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			err := kerr.ErrorForCode(partition.ErrorCode)
			if err == nil {
				delete(m.uncommitted, partition.Partition)
			}
			first = cmp.Or(first, err)
		}
	}
	return first
}

// condition says why the member is not doing its work, leaving out what may pass in a moment.
func (m *member) condition() error {
	return cmp.Or(m.standing.Err(), m.fetching.after(m.timeout), m.positioning.after(m.timeout), m.committing.after(m.timeout))
}

// leave gives the member's partitions to the rest of its group.
func (m *member) leave() {
	m.hasLeft.Store(true)
	m.listener.Host.Log.Warn("a listener that cannot store leaves its partitions to other instances", "listener", m.listener.Name())
	m.close()
}
