// Package saga runs processes that span messages and days, such as an order that
// is reserved, paid and shipped, and undone when a step fails.
//
// A saga is a type of state, and plain functions called steps. An instance is one run
// of it, such as one order's. Each step gets a message and the instance that it is for.
// What the step changes, writes and sends commits together, and the steps of one
// instance run one at a time. Nothing is replayed, so a step may do anything that a handler may.
package saga

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/internal/text"
)

const (
	defaultQueue     = "default"
	defaultRetention = 7 * 24 * time.Hour
	defaultParkFor   = time.Hour
)

// Saga is a process whose instances each have a state of type S. Make one with
// [New], and register its [Saga.Handlers]. It holds no instances, and is safe for concurrent use.
type Saga[S any] struct{ definition *definition }

// definition is a saga with the type of its state erased.
type definition struct {
	name, queue        string
	state              reflect.Type
	retention, parkFor time.Duration
	steps              []step
}

// Option is a step or a setting, for [New].
type Option interface{ apply(*definition) }

type setting func(*definition)

func (s setting) apply(d *definition) { s(d) }

// New declares a saga. Its name is stored with its instances and messages, so it must
// stay the same across builds. S is stored as JSON, in at most 1 MiB.
//
// Starting the bus reports what is wrong with it, such as no [Start], two steps for one
// message, or a store that is neither PostgreSQL nor SQLite.
func New[S any](name string, options ...Option) *Saga[S] {
	d := &definition{name: name, queue: defaultQueue, state: reflect.TypeFor[S](), retention: defaultRetention, parkFor: defaultParkFor}
	for _, option := range options {
		option.apply(d)
	}
	return &Saga[S]{d}
}

// Queue names the queue in which the saga's messages and timers wait. The default is "default". It cannot be InMemory.
func Queue(name string) Option {
	return setting(func(d *definition) { d.queue = cmp.Or(name, defaultQueue) })
}

// Retention sets how long an ended instance and its history are kept after its last
// step. Choose longer than any message can be late: afterwards its id is unknown, so
// a [Start] starts it again, and no [Late] step runs. The default is 7 days.
func Retention(keep time.Duration) Option {
	return setting(func(d *definition) { d.retention = keep })
}

// ParkFor sets how long a message that comes before its instance's [Start] waits
// for that. Then it becomes a dead letter, which can be replayed. The default is 1 hour.
func ParkFor(limit time.Duration) Option {
	return setting(func(d *definition) { d.parkFor = limit })
}

// Handlers returns what to register with a bus, on every instance of the program that is to run the saga's steps.
func (s *Saga[S]) Handlers() handlers.Set {
	d := s.definition
	receivers, problems := d.receivers()
	var set handlers.Set
	for _, r := range receivers {
		set = append(set, r.handler())
	}
	return append(set, d.reviewHandler(append(problems, d.check()...)))
}

func (d *definition) check() (problems []error) {
	if err := text.CheckName(d.name); err != nil {
		problems = append(problems, fmt.Errorf("its name %w", err))
	}
	if strings.Contains(d.name, "#") {
		problems = append(problems, errors.New("its name contains a #"))
	}
	if d.retention < time.Millisecond || d.parkFor < time.Millisecond {
		problems = append(problems, errors.New("saga.Retention and saga.ParkFor must be at least a millisecond"))
	}
	return problems
}

// keepFor returns how long an instance is kept if no further step comes.
func (d *definition) keepFor(status sagas.Status) time.Duration {
	switch status {
	case sagas.Unstarted:
		return sagas.PlaceholderLife
	case sagas.Finished, sagas.Aborted:
		return d.retention
	case sagas.Running, sagas.Undoing:
	}
	return 0
}

// complete fills in what all of a saga's handlers have in common.
func (d *definition) complete(h handlers.Handler, step *handler.Step) handlers.Handler {
	definition := handler.Opaque(h).Definition()
	step.Saga, definition.Step, definition.Queue = d.name, step, d.queue
	return h
}
