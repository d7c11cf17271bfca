package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/cronspec"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/message"
)

const (
	maxScheduleName = 200
	// clockCheck bounds each sleep, so that a change of the wall clock is noticed.
	clockCheck = time.Minute
)

// Schedule is a recurring message. Each occurrence is stored under the
// schedule's name and its time, so it fires once however many instances run.
// That pair is also its deduplication key.
type Schedule struct {
	// Name identifies the schedule across instances and builds.
	Name string
	// Cron has five fields, or six with seconds first, or is a descriptor such as "@daily" or "@every 90s".
	Cron string
	// Location is the expression's time zone. The default is UTC. A time of day
	// that daylight saving repeats fires once, and one that it skips fires
	// when the clock jumps. A schedule that names every hour follows real time.
	Location *time.Location
	// Message makes the message for one occurrence. It is sent if it has a
	// Request or Command handler, and otherwise published. Start-up calls it once to check its type.
	Message func(occurrence time.Time) message.Message
	// CatchUp makes a starting instance fire the latest occurrence of that long
	// ago or less, if nobody has. By default, occurrences are skipped while no
	// instance runs. It must be shorter than Durability.InboxRetention.
	CatchUp time.Duration
}

type recurring struct {
	Schedule
	spec        cronspec.Spec
	messageName string
	publish     bool
}

func bindSchedules(o Options, rs *routes, found *problems) (bound []recurring) {
	names := map[string]bool{}
	for _, schedule := range o.Schedules {
		subject := fmt.Sprintf("schedule %q", schedule.Name)
		found.addIf(text.CheckName(schedule.Name) != nil || len(schedule.Name) > maxScheduleName,
			"%s: its name must be 1 to %d bytes of printable text", subject, maxScheduleName)
		found.addIf(names[schedule.Name], "%s: two schedules have this name", subject)
		found.addIf(schedule.CatchUp < 0 || schedule.CatchUp >= o.Durability.InboxRetention,
			"%s: CatchUp must be shorter than Durability.InboxRetention, %s, or an occurrence could fire twice", subject, o.Durability.InboxRetention)
		found.addIf(schedule.CatchUp > 0 && o.Store == nil, "%s: CatchUp needs a store, which remembers what has fired", subject)
		names[schedule.Name] = true

		r, err := bindSchedule(schedule, rs)
		found.add(subject, err)
		bound = append(bound, r)
	}
	return bound
}

func bindSchedule(schedule Schedule, rs *routes) (r recurring, err error) {
	schedule.Location = cmp.Or(schedule.Location, time.UTC)
	r.Schedule = schedule
	r.spec, err = cronspec.Parse(schedule.Cron, schedule.Location)
	if err != nil {
		return r, fmt.Errorf("its expression %q: %w", schedule.Cron, err)
	}
	first := r.spec.Next(time.Now())
	if first.IsZero() {
		return r, fmt.Errorf("its expression %q never fires", schedule.Cron)
	}
	if schedule.Message == nil {
		return r, errors.New("it has no Message")
	}
	route, err := rs.of(reflect.TypeOf(schedule.Message(first)))
	if err != nil {
		return r, err
	}
	if len(route.local())+len(route.relays) == 0 {
		return r, fmt.Errorf("nothing takes its message, %s: register a handler", route.name)
	}
	r.messageName, r.publish = route.name, !route.isCommand()
	return r, nil
}

// run fires each occurrence until ctx ends.
func (r recurring) run(ctx context.Context, from *sender) {
	for due := r.spec.Next(time.Now().Add(-r.CatchUp)); !due.IsZero() && ctx.Err() == nil; {
		now := time.Now()
		if due.After(now) {
			pause.For(ctx, min(due.Sub(now), clockCheck))
			continue
		}
		next := r.spec.Next(due)
		if !next.IsZero() && !next.After(now) {
			due = next // of those missed, only the latest fires
			continue
		}
		err := r.fire(ctx, from, due)
		if errors.Is(err, dedup.ErrStoreUnavailable) {
			pause.For(ctx, 250*time.Millisecond)
			continue
		}
		if err != nil && ctx.Err() == nil {
			from.observer.Log.Error("a recurring message could not be sent", "schedule", r.Name, "occurrence", due, "error", err)
		}
		due = next
	}
}

func (r recurring) fire(ctx context.Context, from *sender, due time.Time) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = work.Panicked(ctx, from.observer, "schedule "+r.Name, value)
		}
	}()
	key := r.Name + "@" + due.UTC().Format(time.RFC3339)
	s := &sending{publish: r.publish, occurrence: "schedule " + key, envelope: message.Envelope{Key: key}}
	return from.send(ctx, r.Message(due.In(r.Location)), s, nil)
}
