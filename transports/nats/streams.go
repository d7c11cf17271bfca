package gulonats

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/pause"
)

// checkInterval is how often streams and consumers are looked at while nothing seems wrong.
const checkInterval = 5 * time.Second

// streamKeeper sees to it that the streams in the options exist, and take their subjects.
type streamKeeper struct {
	transport *Transport
	wake      chan struct{}
	condition broker.Condition
	// applied says that the options' settings were applied once. From then on
	// only subjects are added, so that builds do not fight over a setting.
	applied bool
}

func (k *streamKeeper) ensure(ctx context.Context, l *link) error {
	var errs []error
	for _, config := range k.transport.options.Streams {
		err := k.ensureOne(ctx, l, config)
		if err != nil {
			errs = append(errs, fmt.Errorf("stream %s: %w", config.Name, err))
		}
	}
	if len(errs) == 0 {
		k.applied = true
		k.condition.Set(nil)
	}
	return errors.Join(errs...)
}

func (k *streamKeeper) ensureOne(ctx context.Context, l *link, config jetstream.StreamConfig) error {
	log := k.transport.host.Log.With("stream", config.Name)
	withSettings, updates := !k.applied, 0
	return converge(ctx, func() (wrote bool, err error) {
		info, err := api[struct{ Config settings }](ctx, l, "STREAM.INFO."+config.Name, nil)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			if k.applied {
				log.Warn("a stream has vanished with its messages, and is being created again")
			}
			return createStream(ctx, l, config)
		}
		if err != nil {
			return false, err
		}

		change := streamChange{settings: maps.Clone(info.Config)}
		change.addSubjects(subjectsOf(config))
		if withSettings {
			change.addSettings(config)
		}
		if len(change.changed) == 0 {
			if !k.applied && len(change.leftAlone) > 0 {
				log.Warn("a stream differs from the options, and is not narrowed: edit it by hand if that is meant", "differences", change.leftAlone)
			}
			return false, nil
		}
		_, err = api[struct{}](ctx, l, "STREAM.UPDATE."+config.Name, toJSON(change.settings))
		if withSettings && isInvalidConfig(err) { // as when a given setting does not suit one that was kept
			log.Warn("the server refuses a stream's new settings, so only its subjects are added", "settings", change.changed, "error", err)
			withSettings = false
			return true, nil
		}
		if err == nil {
			log.Info("a stream was updated", "settings", change.changed)
			updates++
			withSettings = withSettings && updates < 2 // another build may give other settings, and only subjects must agree
		}
		return true, err
	})
}

func isInvalidConfig(err error) bool {
	answer, answered := errors.AsType[*jetstream.APIError](err)
	return answered && (answer.ErrorCode == codeInvalidStreamConfig || answer.Code == http.StatusBadRequest)
}

// createStream reports whether another instance was first, with a configuration that must be added to.
func createStream(ctx context.Context, l *link, config jetstream.StreamConfig) (lostRace bool, err error) {
	err = l.ask(ctx, apiPrefix+"STREAM.CREATE."+config.Name, func(ctx context.Context) error {
		_, err := l.js.CreateStream(ctx, config)
		return err
	})
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return true, nil
	}
	return false, err
}

func (k *streamKeeper) keep(ctx context.Context) {
	for ctx.Err() == nil {
		if k.condition.Err() == nil {
			select {
			case <-k.wake:
			case <-time.After(checkInterval):
			case <-ctx.Done():
				return
			}
		}
		err := k.ensure(ctx, k.transport.link.Load())
		if err != nil && ctx.Err() == nil {
			firstFailure := k.condition.Set(err)
			if firstFailure {
				k.transport.host.Log.Warn("the streams cannot be checked or created, and will be tried again", "error", err)
			}
		}
		pause.For(ctx, broker.RetryInterval)
	}
}

// checkSoon does not wait for the check.
func (k *streamKeeper) checkSoon() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// covering returns the name of a stream in the options that takes messages on subject, or "".
func (k *streamKeeper) covering(subject string) string {
	for _, config := range k.transport.options.Streams {
		if slices.ContainsFunc(subjectsOf(config), func(filter string) bool { return overlap(filter, subject) }) {
			return config.Name
		}
	}
	return ""
}
