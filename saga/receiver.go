package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// receiver is the steps that share a handler. Either may be nil, but not both.
type receiver struct {
	saga        *definition
	messageName string
	link        sagas.Link
	main, late  *step
}

// receivers sorts the steps into handlers, and leaves out those that cannot work.
func (d *definition) receivers() (all []*receiver, problems []error) {
	for i := range d.steps {
		s := &d.steps[i]
		name, err := s.check(d)
		if err != nil {
			problems = append(problems, fmt.Errorf("its %s step for %s: %w", s.kind, s.message, err))
			continue
		}
		at := slices.IndexFunc(all, func(r *receiver) bool { return r.messageName == name && r.link == s.kind.link() })
		if at < 0 {
			at, all = len(all), append(all, &receiver{saga: d, messageName: name, link: s.kind.link()})
		}
		err = all[at].add(s)
		if err != nil {
			problems = append(problems, err)
		}
	}
	if !slices.ContainsFunc(d.steps, func(s step) bool { return s.kind == startStep }) {
		problems = append(problems, errors.New("it has no saga.Start step, so no instance could begin"))
	}
	return all, problems
}

// check returns the name of the step's message.
func (s *step) check(of *definition) (string, error) {
	declared := handler.Opaque(s.newHandler("", nil, s.options)).Definition()
	routed := s.kind.link() == sagas.LinkStep
	switch {
	case s.lacksFunction:
		return "", errors.New("a function is nil")
	case s.state != of.state:
		return "", fmt.Errorf("it takes an Instance[%s], but the saga's state is a %s", s.state, of.state)
	case declared.Queue != "":
		return "", errors.New("all of a saga's steps share a queue: name it with saga.Queue, in place of handlers.Queue")
	case !routed && (declared.Policy.Rules().Kind != dedup.KindOff || declared.Renamed || isCommand(s.options)):
		return "", errors.New("only its saga sends it messages, and each once: remove handlers.Dedup, handlers.StoredAs and saga.AsCommand")
	}
	return nameOf(s.message)
}

func isCommand(options []handlers.Option) bool {
	return slices.ContainsFunc(options, func(option handlers.Option) bool {
		_, is := option.(asCommand)
		return is
	})
}

func (r *receiver) add(s *step) error {
	place, other := &r.main, r.late
	if s.kind == lateStep {
		place, other = &r.late, r.main
	}
	switch {
	case *place != nil:
		return fmt.Errorf("it has two steps for %s, saga.%s and saga.%s: make them one", r.messageName, (*place).kind, s.kind)
	case other != nil && other.message != s.message:
		return fmt.Errorf("its steps for %s take a %s and a %s: give them the same type", r.messageName, other.message, s.message)
	}
	*place = s
	return nil
}

func (r *receiver) handler() handlers.Handler {
	var options []handlers.Option
	for _, s := range [...]*step{r.late, r.main} {
		if s != nil {
			options = append(options, s.options...)
		}
	}
	subscriber := r.saga.name
	switch {
	case r.link == sagas.LinkTimer:
		subscriber += sagas.TimerSuffix
	case r.link == sagas.LinkTakeover:
		subscriber += sagas.TakeoverSuffix
	case isCommand(options):
		subscriber = ""
	}
	h := cmp.Or(r.main, r.late).newHandler(subscriber, runStep, options)
	return r.saga.complete(h, &handler.Step{Link: r.link, Around: r.around, Locate: r.locate})
}

func (r *receiver) locate(ctx context.Context, msg message.Message) (sagas.Identity, error) {
	instance := sagas.Identity{Saga: r.saga.name, Tenant: message.CallerFrom(ctx).Tenant, ID: cmp.Or(r.main, r.late).id(msg)}
	err := sagas.CheckID(instance.ID)
	if err == nil && r.main != nil && r.late != nil && r.late.id(msg) != instance.ID {
		err = fmt.Errorf("is %q to its saga.%s, and another to its saga.Late", instance.ID, r.main.kind)
	}
	if err != nil {
		return instance, handlers.Permanent(message.Errorf(message.InvalidArgument, "saga %s: the id in %s %w", r.saga.name, r.messageName, err))
	}
	return instance, nil
}

func nameOf(t reflect.Type) (string, error) {
	if t.Kind() == reflect.Interface {
		return "", errors.New("that is an interface: use a concrete type")
	}
	return message.Name(reflect.Zero(t).Interface())
}
