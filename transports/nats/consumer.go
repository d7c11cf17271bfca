package gulonats

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const defaultAckWait = 10 * time.Second

// consumerView is what a listener last saw of its consumer.
type consumerView struct {
	jetstream.ConsumerInfo
	// settings is Config again, with the members that the client does not know.
	settings settings
	naming   naming
	seenAt   time.Time
}

func (v *consumerView) filters() []string {
	if v.Config.FilterSubject != "" {
		return []string{v.Config.FilterSubject}
	}
	return orEverySubject(v.Config.FilterSubjects)
}

// bind finds the consumer or makes it, adds what this build listens to, and notes how far it has come.
func (l *listener) bind(ctx context.Context, to *link) error {
	// The stream is read first, so that a position is never paired with a stream that was made after it.
	stream, err := api[jetstream.StreamInfo](ctx, to, "STREAM.INFO."+l.Endpoint, nil)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		l.transport.streams.checkSoon()
		return fmt.Errorf("the stream does not exist: create it, or list it in Options.Streams: %w", err)
	}
	if err != nil {
		return err
	}
	first := l.view == nil
	var view *consumerView
	err = converge(ctx, func() (wrote bool, err error) {
		view, err = l.readConsumer(ctx, to)
		switch {
		case l.existing:
			return false, err
		case errors.Is(err, jetstream.ErrConsumerNotFound):
			view, err = l.create(ctx, to, stream)
			if errors.Is(err, jetstream.ErrConsumerExists) { // another instance was first
				return true, nil
			}
			return false, err
		case err != nil:
			return false, err
		default:
			return l.widen(ctx, to, view)
		}
	})
	if err != nil {
		return err
	}
	switch {
	case view.Config.AckPolicy != jetstream.AckExplicitPolicy:
		return errors.New("the consumer would lose messages, since its acknowledgement policy is not explicit")
	case view.Config.HeadersOnly:
		return errors.New("the consumer delivers headers only")
	case view.Config.DeliverSubject != "":
		return jetstream.ErrNotPullConsumer
	}
	if first {
		l.warnOfDifferences(view)
	}
	l.view, l.boundAt = view, time.Now()
	l.Condition.Set(nil)
	if !l.existing {
		l.bookmarks.save(ctx, bookmarkOf(stream.Created, view))
	}
	return nil
}

func (l *listener) readConsumer(ctx context.Context, to *link) (*consumerView, error) {
	return askAboutConsumer(ctx, to, "CONSUMER.INFO."+l.Endpoint+"."+l.Group, nil)
}

func askAboutConsumer(ctx context.Context, to *link, operation string, request json.RawMessage) (*consumerView, error) {
	view := &consumerView{seenAt: time.Now()}
	answer, err := api[json.RawMessage](ctx, to, operation, request)
	if err != nil {
		return nil, err
	}
	var raw struct{ Config settings }
	err = errors.Join(json.Unmarshal(answer, &view.ConsumerInfo), json.Unmarshal(answer, &raw))
	view.settings, view.naming = raw.Config, namingIn(view.Config.Metadata)
	return view, err
}

// writeConsumer sends a whole configuration. action is "create" or "update".
func (l *listener) writeConsumer(ctx context.Context, to *link, action string, config settings) (*consumerView, error) {
	operation := "CONSUMER.CREATE." + l.Endpoint + "." + l.Group
	if filter := setting[string](config, "filter_subject"); filter != "" { // the form that permissions can restrict
		operation += "." + filter
	}
	return askAboutConsumer(ctx, to, operation, toJSON(settings{"stream_name": toJSON(l.Endpoint), "action": toJSON(action), "config": toJSON(config)}))
}

// create gives the consumer back what its bookmark says that it had, or a build
// that knows fewer subjects would step over the messages of the others.
func (l *listener) create(ctx context.Context, to *link, stream jetstream.StreamInfo) (*consumerView, error) {
	mark, err := l.bookmarks.load(ctx)
	if err != nil {
		return nil, err
	}
	config := settings{"durable_name": toJSON(l.Group), "ack_policy": toJSON("explicit"), "ack_wait": toJSON(cmp.Or(l.ackWait, defaultAckWait))}
	if l.inOrder {
		config["max_ack_pending"] = toJSON(1)
	}
	if filters := union(mark.Filters, orEverySubject(l.subjects)); filters[0] != everySubject {
		setFilters(config, filters)
	}
	setNaming(config, mark.Naming.with(l.naming))
	err = mark.setStart(ctx, to, stream, config)
	if err != nil {
		return nil, err
	}
	if len(mark.Filters) > 0 {
		l.Host.Log.Warn("a consumer has vanished, and is being created again", "listener", l.Name(), "deliver_policy", setting[string](config, "deliver_policy"))
	}
	return l.writeConsumer(ctx, to, "create", config)
}

// widen keeps every setting that the listener was not given.
func (l *listener) widen(ctx context.Context, to *link, view *consumerView) (wrote bool, err error) {
	config := maps.Clone(view.settings)
	if filters := union(view.filters(), orEverySubject(l.subjects)); !slices.Equal(filters, view.filters()) {
		setFilters(config, filters)
	}
	keepsMetadata := !view.TimeStamp.IsZero() // both came with NATS 2.10
	if rules := view.naming.with(l.naming); len(rules) > len(view.naming) && keepsMetadata {
		setNaming(config, rules)
	}
	if l.inOrder {
		config["max_ack_pending"] = toJSON(1)
	}
	// Only once, so that builds do not fight over it. A BackOff would override it.
	if l.ackWait != 0 && !l.ackWaitApplied && len(view.Config.BackOff) == 0 {
		config["ack_wait"] = toJSON(l.ackWait)
	}
	if maps.EqualFunc(config, view.settings, sameJSON) {
		l.ackWaitApplied = true
		return false, nil
	}
	_, err = l.writeConsumer(ctx, to, "update", config)
	l.ackWaitApplied = l.ackWaitApplied || err == nil
	return true, err
}

// setFilters spells out even the filter for every subject. A server on which an
// update removes the filter no longer wakes the consumer, nor counts what waits for it.
func setFilters(config settings, filters []string) {
	delete(config, "filter_subject")
	delete(config, "filter_subjects")
	if len(filters) == 1 && filters[0] != everySubject {
		config["filter_subject"] = toJSON(filters[0])
	} else {
		config["filter_subjects"] = toJSON(slices.Sorted(slices.Values(filters)))
	}
}

func setNaming(config settings, rules naming) {
	metadata := map[string]string{}
	maps.Copy(metadata, setting[map[string]string](config, "metadata"))
	metadata[namingKey] = string(toJSON(rules))
	config["metadata"] = toJSON(metadata)
}

func (l *listener) warnOfDifferences(view *consumerView) {
	log := l.Host.Log.With("listener", l.Name())
	if view.Config.MaxDeliver > 0 {
		log.Warn("a consumer limits deliveries, so instances that crash or stop can lose a message", "max_deliver", view.Config.MaxDeliver)
	}
	if l.existing {
		return
	}
	var differences []string
	if others := uncovered(view.filters(), orEverySubject(l.subjects)); len(others) > 0 {
		differences = append(differences, fmt.Sprintf("it also takes the subjects %v", others))
	}
	for _, rule := range view.naming {
		if l.messageName != "" && rule.Name != l.messageName {
			differences = append(differences, fmt.Sprintf("it also takes %s on %s", cmp.Or(rule.Name, "any named message"), rule.Subject))
		}
	}
	if !l.inOrder && view.Config.MaxAckPending == 1 {
		differences = append(differences, "it gives out one message at a time")
	}
	if wanted := cmp.Or(l.ackWait, defaultAckWait); view.Config.AckWait != wanted {
		differences = append(differences, fmt.Sprintf("its ack wait is %s, and not %s", view.Config.AckWait, wanted))
	}
	if len(differences) > 0 {
		log.Warn("a consumer differs from its listener, and is not narrowed: edit it by hand if that is meant", "differences", differences)
	}
}
