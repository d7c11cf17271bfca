package gulonats_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	gulonats "github.com/gulobus/gulo/transports/nats"
)

func count[M job | finished | stray](runs *atomic.Int32) func(context.Context, M) error {
	return func(context.Context, M) error {
		runs.Add(1)
		return nil
	}
}

// Both builds pull from the consumer for the first half. Then the new one is away, so the old one gets all the rest.
func TestWhatOnlyTheNewBuildListensToIsHandledOnce(t *testing.T) {
	const each = 20
	as := func(subject string, option gulonats.ListenOption) gulonats.Endpoint {
		return gulonats.Listen("JOBS", "workers", gulonats.Subjects(subject), option)
	}
	for name, deploy := range map[string]struct {
		older, newer gulonats.Endpoint
		added        func(*atomic.Int32) handlers.Handler
		subject      string
		headers      []string
		wantOld      int
	}{
		"a subscriber": {
			older: listenTo(), newer: listenTo(), subject: "jobs.finished", headers: []string{"Gulo-Name", "jobs.finished"}, wantOld: 2 * each,
			added: func(runs *atomic.Int32) handlers.Handler { return handlers.Event("added", count[finished](runs)) },
		},
		"a type": {
			older: listenTo("jobs.finished"), newer: listenTo("jobs.finished", "jobs.stray"), subject: "jobs.stray", headers: []string{"Gulo-Name", "jobs.stray"},
			added: func(runs *atomic.Int32) handlers.Handler { return handlers.Command(count[stray](runs)) },
		},
		"a type beside an As": {
			older: as("jobs.finished", gulonats.As[finished]()), newer: listenTo(), subject: "jobs.stray", headers: []string{"Gulo-Name", "jobs.stray"},
			added: func(runs *atomic.Int32) handlers.Handler { return handlers.Command(count[stray](runs)) },
		},
		"an As subject": {
			older: as("jobs.finished", gulonats.As[finished]()), newer: as("jobs.stray", gulonats.As[stray]()), subject: "jobs.stray",
			added: func(runs *atomic.Int32) handlers.Handler { return handlers.Command(count[stray](runs)) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testbus.EachStore(t, func(t *testing.T, store durability.Store) {
				n := newSharedServer(t)
				var old, added atomic.Int32
				oldHandler := handlers.Event("old", count[finished](&old))
				startNewer := func() *bus.Bus {
					return n.join(bus.Options{Store: store}, handlers.Set{oldHandler, deploy.added(&added)}, deploy.newer)
				}
				publish := func() {
					for range each {
						n.publishTo(deploy.subject, `{}`, deploy.headers...)
					}
				}
				n.join(bus.Options{Store: store}, handlers.Set{oldHandler}, deploy.older)
				newer := startNewer()
				publish()
				n.drained(store)
				require.NoError(t, newer.Stop(t.Context()))
				publish()
				n.acknowledged()
				startNewer()
				n.drained(store)

				assert.EqualValues(t, 2*each, added.Load())
				assert.EqualValues(t, deploy.wantOld, old.Load())
				assert.Empty(t, deadLetters(t, store))
			})
		})
	}
}

// twoBuilds is an old build that handles jobs.run, and a new one that has added jobs.stray to the stream and the consumer.
type twoBuilds struct {
	*testServer
	options      bus.Options
	jobs, strays atomic.Int32
}

func (d *twoBuilds) startOld() *bus.Bus {
	return d.joinWith(streamOf("jobs.run"), d.options, handlers.Set{handlers.Command(count[job](&d.jobs))}, listenTo("jobs.run"))
}

func (d *twoBuilds) startNew() *bus.Bus {
	return d.joinWith(streamOf("jobs.run", "jobs.stray"), d.options,
		handlers.Set{handlers.Command(count[job](&d.jobs)), handlers.Command(count[stray](&d.strays))}, listenTo("jobs.run", "jobs.stray"))
}

func (d *twoBuilds) publishOfEach(count int) {
	for range count {
		d.publishTo("jobs.run", `{}`, "Gulo-Name", "jobs.run")
		d.publishTo("jobs.stray", `{}`, "Gulo-Name", "jobs.stray")
	}
}

func (d *twoBuilds) assertHandledOfEach(count int) {
	d.t.Helper()
	d.drained(d.options.Store)
	assert.EqualValues(d.t, count, d.jobs.Load())
	assert.EqualValues(d.t, count, d.strays.Load())
	assert.Empty(d.t, deadLetters(d.t, d.options.Store))
}

func TestAnOldBuildThatRestartsLosesNoneOfTheNewOnesMessages(t *testing.T) {
	t.Parallel()
	testbus.EachStore(t, func(t *testing.T, store durability.Store) {
		d := &twoBuilds{testServer: newSharedServer(t), options: bus.Options{Store: store}}
		older, newer := d.startOld(), d.startNew()
		require.NoError(t, older.Stop(t.Context()))
		older = d.startOld()
		d.publishOfEach(10)
		d.assertHandledOfEach(10)

		// A rollback: no new build runs that could put its subject back.
		require.NoError(t, newer.Stop(t.Context()))
		require.NoError(t, older.Stop(t.Context()))
		d.startOld()
		d.publishOfEach(10)
		d.acknowledged()
		d.startNew()
		d.assertHandledOfEach(20)
	})
}

func TestAConsumerThatEitherBuildMakesAgainRepeatsNothingThatTheInboxForgot(t *testing.T) {
	t.Parallel()
	testbus.EachStore(t, func(t *testing.T, store durability.Store) {
		d := &twoBuilds{testServer: newSharedServer(t), options: bus.Options{Store: store}}
		d.options.Durability.InboxRetention = time.Millisecond
		deleteConsumerAfter := func(sequence int) {
			awaitBookmark(t, store, sequence)
			_, err := store.SweepEnvelopes(t.Context(), 1000)
			require.NoError(t, err)
			require.NoError(t, d.js.DeleteConsumer(t.Context(), "JOBS", "workers"))
		}
		older, newer := d.startOld(), d.startNew()
		d.publishOfEach(5)
		d.assertHandledOfEach(5)

		deleteConsumerAfter(10) // while both run
		d.publishOfEach(5)
		awaitBookmark(t, store, 20)
		d.assertHandledOfEach(10)

		require.NoError(t, newer.Stop(t.Context()))
		require.NoError(t, older.Stop(t.Context()))
		deleteConsumerAfter(20) // and now only the store knows of the position, and of the new subject
		d.publishOfEach(5)
		d.startOld()
		d.acknowledged()
		d.startNew()
		d.assertHandledOfEach(15)
	})
}

func TestAsStillRefusesATypeThatNoBuildListensTo(t *testing.T) {
	n, store := newServer(t), testbus.SQLite(t)
	var runs atomic.Int32
	n.join(bus.Options{Store: store}, handlers.Set{handlers.Command(count[job](&runs)), handlers.Command(count[stray](&runs))}, listenForJobs)
	n.publish(`{}`, "Gulo-Name", "jobs.stray")
	n.drained(store)
	assert.Zero(t, runs.Load())
	assert.Contains(t, deadLetters(t, store), "UNKNOWN_MESSAGE")
}
