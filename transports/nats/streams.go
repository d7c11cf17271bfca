package gulonats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gulobus/gulo/internal/pause"
)

const (
	// checkInterval is how often streams and consumers are looked at while nothing seems wrong.
	checkInterval = 5 * time.Second
	// mendInterval is the longest pause between tries to mend them.
	mendInterval = 500 * time.Millisecond
)

// streamKeeper sees to it that the streams in the options exist.
type streamKeeper struct {
	transport *Transport
	doubts    chan struct{}
	condition condition
	// updated says that the options were applied once. From then on an existing
	// stream is left alone, so that old and new builds do not fight over it.
	updated bool
}

func (k *streamKeeper) ensure(ctx context.Context, l *link) error {
	var errs []error
	for _, config := range k.transport.options.Streams {
		if err := k.ensureOne(ctx, l, config); err != nil {
			errs = append(errs, fmt.Errorf("stream %s: %w", config.Name, err))
		}
	}
	if len(errs) == 0 {
		k.updated = true
		k.condition.set(nil)
	}
	return errors.Join(errs...)
}

func (k *streamKeeper) ensureOne(ctx context.Context, l *link, config jetstream.StreamConfig) error {
	if err := l.down(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, k.transport.options.Timeout)
	defer cancel()
	if k.updated {
		if _, err := l.js.Stream(ctx, config.Name); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		k.transport.log.Warn("a stream has vanished with its messages, and is being created again", "stream", config.Name)
	}
	_, err := l.js.CreateOrUpdateStream(ctx, config)
	return err
}

func (k *streamKeeper) keep(ctx context.Context, l *link) {
	for ctx.Err() == nil {
		if k.condition.get() == nil {
			select {
			case <-k.doubts:
			case <-time.After(checkInterval):
			case <-ctx.Done():
				return
			}
		}
		if err := k.ensure(ctx, l); err != nil && ctx.Err() == nil && k.condition.set(err) {
			k.transport.log.Warn("the streams cannot be checked or created, and will be tried again", "error", err)
		}
		pause.For(ctx, mendInterval)
	}
}

// doubt asks for a look at the streams soon.
func (k *streamKeeper) doubt() {
	select {
	case k.doubts <- struct{}{}:
	default:
	}
}

// covering returns the name of a stream in the options that takes messages on subject, or "".
func (k *streamKeeper) covering(subject string) string {
	for _, config := range k.transport.options.Streams {
		filters := config.Subjects
		if len(filters) == 0 && config.Mirror == nil && len(config.Sources) == 0 {
			filters = []string{config.Name}
		}
		if slices.ContainsFunc(filters, func(filter string) bool { return overlap(filter, subject) }) {
			return config.Name
		}
	}
	return ""
}
