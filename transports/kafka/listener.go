package gulokafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/pause"
)

const (
	// idleWait is how long one poll waits for a record. A fault that lasts is reported again sooner than that.
	idleWait = 1500 * time.Millisecond
	joinWait = 100 * time.Millisecond
	// checkInterval is how often a listener asks whether its topic has changed.
	checkInterval = 5 * time.Second
)

// listener is the [broker.Source] of one topic, which is its Endpoint.
type listener struct {
	broker.Listener
	transport   *Transport
	messageType reflect.Type
	expected    broker.Expectation
	groupByKey  bool

	// member is nil until the topic has been found.
	member    *member
	checkedAt time.Time
}

func (l *listener) listen() {
	l.Run(l)
	if l.member != nil {
		l.member.close()
	}
}

func (l *listener) Fetch(ctx context.Context) (broker.Batch, error) {
	interval := checkInterval
	if l.Condition.Err() != nil {
		interval = broker.RetryInterval
	}
	if l.member != nil && l.member.hasLeft.Load() {
		l.member.close()
		l.member = nil
	}
	if l.member == nil || time.Since(l.checkedAt) > interval {
		err := l.checkTopic(ctx)
		if err != nil {
			return nil, err
		}
		l.checkedAt = time.Now()
	}
	l.member.commit(ctx) // whatever an earlier commit failed to

	fetches := l.member.poll(ctx)
	retrying, err := l.sortErrors(fetches)
	batch := l.batchOf(fetches)
	if err != nil {
		return batch, err
	}
	if retrying && batch == nil {
		pause.For(ctx, joinWait) // the client fetches again as soon as it is polled
	}
	l.report(l.member.condition())
	return batch, nil
}

// sortErrors returns the first error that the client does not retry. The partitions of one topic mostly fail alike.
func (l *listener) sortErrors(fetches kgo.Fetches) (retrying bool, first error) {
	l.member.fetching.endIfQuietFor(idleWait)
	fetches.EachError(func(_ string, partition int32, err error) {
		if partition >= 0 {
			err = fmt.Errorf("partition %d: %w", partition, err)
		}
		_, lost := errors.AsType[*kgo.ErrDataLoss](err)
		switch {
		case lost:
			l.Host.Log.Warn("Kafka has lost the end of a partition, which is read again from before the loss", "listener", l.Name(), "error", err)
		case partition < 0 && isAny(err, context.DeadlineExceeded, context.Canceled): // the poll's own wait ended
		case kerr.IsRetriable(err) && !isAny(err, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID):
			retrying = true
			l.member.fetching.note(err)
		default:
			first = cmp.Or(first, err)
		}
	})
	return retrying, first
}

func (l *listener) report(err error) {
	if err == nil {
		l.Condition.Set(nil)
		return
	}
	err = fmt.Errorf("listener %s: %w", l.Name(), err)
	if l.Condition.Set(err) && !errors.Is(err, errNotJoined) {
		l.Host.Log.Warn("a listener is held up, and will try again", "error", err)
	}
}

// checkTopic joins the group, and does so afresh if the topic was deleted and made again.
func (l *listener) checkTopic(ctx context.Context) error {
	topic, err := l.transport.client.Load().describe(ctx, l.Endpoint)
	if err != nil {
		return err
	}
	if l.member != nil && l.member.topicID != topic.id {
		l.Host.Log.Warn("a topic was made anew, and is read from its first record", "listener", l.Name())
		l.member.close()
		l.member = nil
	}
	if l.member == nil {
		l.member, err = join(l, topic)
		return err
	}
	if l.member.partitions != topic.partitions {
		l.member.partitions = topic.partitions
		l.member.ForceMetadataRefresh() // by itself, the client would take minutes
	}
	return nil
}
