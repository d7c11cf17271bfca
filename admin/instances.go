package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/registry"
	"github.com/gulobus/gulo/message"
)

// ErrNoRegistry means that the store does not record its instances, or not until it is migrated.
var ErrNoRegistry = errors.New("there is no registry of instances here")

// Deployment is what runs on a store. Instances of Gulo's first release do not record themselves, and are missing from it.
type Deployment struct {
	// Instances are oldest first. Of those that are long gone, only the last with each manifest remains.
	Instances []Instance `json:"instances"`
	// Builds sums them up, oldest first.
	Builds []Build `json:"builds"`
	// Handlers are all that any of them has or had, by operation.
	Handlers []Handler `json:"handlers"`
}

// Instance is one run of a program that has a bus.
type Instance struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	// Build is its bus.Options.Build.
	Build     string        `json:"build"`
	State     InstanceState `json:"state"`
	StartedAt time.Time     `json:"started_at"`
	SeenAt    time.Time     `json:"seen_at"`
	// Handlers names its handlers, and its relays to a broker.
	Handlers []string `json:"handlers"`
}

// InstanceState says whether an instance is still there.
type InstanceState string

const (
	// InstanceRunning is sending its heartbeats.
	InstanceRunning InstanceState = "running"
	// InstanceSilent has missed several: it crashed, is frozen, or cannot reach the store.
	InstanceSilent InstanceState = "silent"
	// InstanceStopped ended cleanly.
	InstanceStopped InstanceState = "stopped"
)

// Handler is a handler, or a relay to a broker, that the store's instances know of.
type Handler struct {
	Operation string       `json:"operation"`
	State     HandlerState `json:"state"`
	// Running counts the running instances that have it, and Builds names their builds.
	Running int      `json:"running"`
	Builds  []string `json:"builds"`
	// SeenAt is when an instance last had it.
	SeenAt time.Time `json:"seen_at"`
}

// HandlerState says which of the running instances have a handler.
type HandlerState string

const (
	// HandlerOnAll means that every running instance has the handler.
	HandlerOnAll HandlerState = "all"
	// HandlerOnSome is usual during a deploy, and where several services share a store.
	HandlerOnSome HandlerState = "some"
	// HandlerOnNone still gets deliveries, which wait for it and then become dead letters.
	HandlerOnNone HandlerState = "none"
	// HandlerRetired is on none, on purpose, and gets no deliveries.
	HandlerRetired HandlerState = "retired"
)

// Deployment returns the instances and their handlers. Use it to follow a deploy,
// or to learn why messages wait. It fails with [ErrNoRegistry].
func (a *Admin) Deployment(ctx context.Context) (Deployment, error) {
	_, snapshot, err := a.readRegistry(ctx)
	if err != nil {
		return Deployment{}, err
	}
	return describeDeployment(snapshot), nil
}

// ForgetHandler stops deliveries to a handler that is gone for good, until an
// instance that has it is seen again. What already waits for it becomes dead
// letters. It fails with [ErrNotFound], and refuses a handler that a running instance has.
func (a *Admin) ForgetHandler(ctx context.Context, operation string) error {
	store, snapshot, err := a.readRegistry(ctx)
	if err != nil {
		return err
	}
	handler, err := describeDeployment(snapshot).Handler(operation)
	if err != nil {
		return err
	}
	if handler.Running > 0 {
		return message.Errorf(message.InvalidArgument, "a running instance has the handler %q: stop it first", operation)
	}
	err = a.auditedOne(ctx, "forget", "handler "+operation, func() error { return store.ForgetHandler(ctx, operation) })
	if err != nil {
		return fmt.Errorf("forget the handler %q: %w", operation, err)
	}
	return nil
}

// ForgetInstance takes an instance off the list, and with it the handlers that no
// other has had, as [Admin.ForgetHandler] would. It fails with [ErrNotFound], and refuses one that is running.
func (a *Admin) ForgetInstance(ctx context.Context, id string) error {
	store, snapshot, err := a.readRegistry(ctx)
	if err != nil {
		return err
	}
	instance, err := describeDeployment(snapshot).Instance(id)
	if err != nil {
		return err
	}
	if instance.State == InstanceRunning {
		return message.Errorf(message.InvalidArgument, "the instance %q is running: stop it first", id)
	}
	forgotten, err := a.audited(ctx, "forget", "instance "+id+" on "+instance.Host, func() (int, error) {
		return store.ForgetInstances(ctx, []string{id}, instance.SeenAt.Add(time.Microsecond))
	})
	if err != nil {
		return fmt.Errorf("forget the instance %q: %w", id, err)
	}
	if forgotten == 0 {
		return message.Errorf(message.InvalidArgument, "the instance %q has changed just now: look at it again", id)
	}
	return nil
}

// Instance returns the instance with that ID, or fails with [ErrNotFound].
func (d Deployment) Instance(id string) (Instance, error) {
	for _, instance := range d.Instances {
		if instance.ID == id {
			return instance, nil
		}
	}
	return Instance{}, fmt.Errorf("the instance %q was %w", id, ErrNotFound)
}

// Handler returns the handler of that operation, or fails with [ErrNotFound].
func (d Deployment) Handler(operation string) (Handler, error) {
	for _, handler := range d.Handlers {
		if handler.Operation == operation {
			return handler, nil
		}
	}
	return Handler{}, fmt.Errorf("the handler %q was %w", operation, ErrNotFound)
}

// OnlyOn returns the handlers that no instance but that one has had, which [Admin.ForgetInstance] would forget with it.
func (d Deployment) OnlyOn(id string) []string {
	instance, _ := d.Instance(id)
	return slices.DeleteFunc(slices.Clone(instance.Handlers), func(operation string) bool {
		return slices.ContainsFunc(d.Instances, func(other Instance) bool { return other.ID != id && slices.Contains(other.Handlers, operation) })
	})
}

func (a *Admin) readRegistry(ctx context.Context) (durability.Registry, registry.Snapshot, error) {
	err := a.needEnvelopes(ctx)
	if err != nil {
		return nil, registry.Snapshot{}, err
	}
	store, ok := ability.Find[durability.Registry](a.store)
	if !ok {
		return nil, registry.Snapshot{}, fmt.Errorf("%w: the store is no durability.Registry", ErrNoRegistry)
	}
	snapshot, err := registry.Read(ctx, store)
	switch {
	case errors.Is(err, durability.ErrNeedsMigration):
		return nil, registry.Snapshot{}, fmt.Errorf("%w: %w", ErrNoRegistry, err)
	case err != nil:
		return nil, registry.Snapshot{}, fmt.Errorf("read the registry of instances: %w", err)
	}
	return store, snapshot, nil
}

func describeDeployment(snapshot registry.Snapshot) Deployment {
	instances := make([]Instance, len(snapshot.Instances))
	for i, stored := range snapshot.Instances {
		instances[i] = Instance{
			ID: stored.ID, Host: stored.Host, Build: stored.Build, State: InstanceSilent,
			StartedAt: stored.StartedAt, SeenAt: stored.SeenAt, Handlers: []string{},
		}
		if stored.Stopped {
			instances[i].State = InstanceStopped
		} else if snapshot.Running(stored) {
			instances[i].State = InstanceRunning
		}
		for _, operation := range registry.Operations(snapshot.Manifests[stored.ManifestID]) {
			if snapshot.Has(stored, operation) {
				instances[i].Handlers = append(instances[i].Handlers, operation)
			}
		}
	}
	return Deployment{Instances: instances, Builds: describeBuilds(instances), Handlers: describeHandlers(instances, snapshot.View())}
}

func describeHandlers(instances []Instance, view *registry.View) []Handler {
	byOperation, running := map[string]*Handler{}, 0
	for _, instance := range instances {
		if instance.State == InstanceRunning {
			running++
		}
		for _, operation := range instance.Handlers {
			handler := cmp.Or(byOperation[operation], &Handler{Operation: operation, Builds: []string{}})
			byOperation[operation] = handler
			handler.count(instance)
		}
	}
	handlers := make([]Handler, 0, len(byOperation))
	for _, operation := range slices.Sorted(maps.Keys(byOperation)) {
		handler := byOperation[operation]
		switch {
		case view.Standing(operation) == registry.Retired:
			handler.State = HandlerRetired
		case handler.Running == 0:
			handler.State = HandlerOnNone
		case handler.Running < running:
			handler.State = HandlerOnSome
		default:
			handler.State = HandlerOnAll
		}
		handlers = append(handlers, *handler)
	}
	return handlers
}

// count takes note of an instance that has the handler.
func (h *Handler) count(instance Instance) {
	if instance.SeenAt.After(h.SeenAt) {
		h.SeenAt = instance.SeenAt
	}
	if instance.State != InstanceRunning {
		return
	}
	h.Running++
	if !slices.Contains(h.Builds, instance.Build) {
		h.Builds = append(h.Builds, instance.Build)
	}
}
