package gulonats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	defaultAckWait = 10 * time.Second
)

// binding is what a listener last saw of its consumer.
type binding struct {
	consumer jetstream.Consumer
	config   jetstream.ConsumerConfig
	at       time.Time
	// Every message up to floor was acknowledged, in the stream that was created at streamCreated.
	floor         uint64
	streamCreated time.Time
}

// bind finds the consumer, or makes it.
func (l *listener) bind(ctx context.Context, to *link) error {
	ctx, cancel := context.WithTimeout(ctx, l.transport.options.Timeout)
	defer cancel()
	if err := l.tryBind(ctx, to); err != nil {
		return fmt.Errorf("listener %s: %w", l.name(), err)
	}
	l.condition.set(nil)
	return nil
}

func (l *listener) tryBind(ctx context.Context, to *link) error {
	if err := to.down(); err != nil {
		return err
	}
	stream, err := to.js.Stream(ctx, l.stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		l.transport.streams.doubt()
		return fmt.Errorf("the stream does not exist: create it, or list it in Options.Streams: %w", err)
	}
	if err != nil {
		return err
	}
	first := l.bound.consumer == nil
	consumer, err := stream.Consumer(ctx, l.consumer)
	switch {
	case l.existing:
	case errors.Is(err, jetstream.ErrConsumerNotFound):
		consumer, err = l.create(ctx, stream)
	case err == nil && first: // and never again, so that old and new builds do not fight over it
		consumer, err = stream.UpdateConsumer(ctx, l.configure(consumer.CachedInfo().Config))
	}
	if err != nil {
		return err
	}

	info := consumer.CachedInfo()
	switch config := info.Config; {
	case config.AckPolicy != jetstream.AckExplicitPolicy:
		return errors.New("the consumer would lose messages, since its acknowledgement policy is not explicit")
	case config.HeadersOnly:
		return errors.New("the consumer delivers headers only")
	case config.MaxDeliver > 0 && first:
		l.transport.log.Warn("a consumer limits deliveries, so instances that crash or stop can lose a message", "listener", l.name(), "max_deliver", config.MaxDeliver)
	}
	floor := info.AckFloor.Stream
	if info.Config.DeliverPolicy == jetstream.DeliverByStartSequencePolicy {
		floor = max(floor, info.Config.OptStartSeq-1)
	}
	l.bound = binding{consumer: consumer, config: info.Config, at: time.Now(), floor: floor, streamCreated: stream.CachedInfo().Created}
	return nil
}

func (l *listener) create(ctx context.Context, stream jetstream.Stream) (jetstream.Consumer, error) {
	config := l.configure(jetstream.ConsumerConfig{Durable: l.consumer, AckPolicy: jetstream.AckExplicitPolicy})
	if l.bound.consumer != nil {
		l.transport.log.Warn("a consumer has vanished, and is being created again", "listener", l.name())
	}
	// The inbox forgets old messages, so do not go back to them. Other kinds of stream have dropped what was acknowledged.
	info := stream.CachedInfo()
	if l.bound.floor > 0 && l.bound.floor <= info.State.LastSeq && info.Created.Equal(l.bound.streamCreated) && info.Config.Retention == jetstream.LimitsPolicy {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, l.bound.floor+1
	}
	consumer, err := stream.CreateConsumer(ctx, config)
	if errors.Is(err, jetstream.ErrConsumerExists) { // another instance was first
		return stream.Consumer(ctx, l.consumer)
	}
	return consumer, err
}

// configure applies the listener's options, and leaves the rest as an operator set it.
func (l *listener) configure(config jetstream.ConsumerConfig) jetstream.ConsumerConfig {
	config.AckWait, config.BackOff, config.MaxDeliver = cmp.Or(l.ackWait, defaultAckWait), nil, -1
	config.FilterSubject, config.FilterSubjects = "", slices.Compact(slices.Sorted(slices.Values(l.subjects)))
	if len(config.FilterSubjects) == 1 { // the form that permissions can restrict
		config.FilterSubject, config.FilterSubjects = config.FilterSubjects[0], nil
	}
	if l.inOrder {
		config.MaxAckPending = 1
	} else if config.MaxAckPending == 1 {
		config.MaxAckPending = 0 // the server's default
	}
	return config
}
