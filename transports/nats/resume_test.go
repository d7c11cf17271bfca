package gulonats_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	gulonats "github.com/gulobus/gulo/transports/nats"
	"github.com/gulobus/gulo/transports/nats/natsserver"
)

// deliveriesOfOneRun starts a bus, lets it catch up, and stops it. It counts
// what the consumer delivered, and so what the inbox would have had to remember.
func (n *testServer) deliveriesOfOneRun(store durability.Store) int {
	b := n.join(bus.Options{Store: store}, handlers.Set{handlers.Command(record[job](newSeen()))}, listenForJobs)
	n.drained(store)
	require.NoError(n.t, b.Stop(n.t.Context()))
	delivered := n.consumer().Delivered.Consumer
	require.NoError(n.t, n.js.DeleteConsumer(n.t.Context(), "JOBS", "workers"))
	return int(delivered)
}

func (n *testServer) publishJobs(count int) {
	_, err := n.js.CreateOrUpdateStream(n.t.Context(), jobsStream)
	require.NoError(n.t, err)
	for range count {
		n.publish(`{}`)
	}
}

// awaitBookmark waits until the store says that the stream is acknowledged up to a message.
func awaitBookmark(t *testing.T, store durability.Store, sequence int) {
	t.Helper()
	require.Implements(t, (*durability.Bookmarks)(nil), store)
	testbus.Eventually(t, "the position is saved", func() bool {
		saved, err := store.(durability.Bookmarks).Bookmark(t.Context(), "nats:JOBS/workers")
		return err == nil && bytes.Contains(saved, fmt.Appendf(nil, `"floor":%d,`, sequence))
	})
}

func TestAConsumerThatIsMadeAgainResumesWhereTheStoreSaysItWas(t *testing.T) {
	testbus.EachStore(t, func(t *testing.T, store durability.Store) {
		n := newSharedServer(t)
		n.publishJobs(3)
		require.Equal(t, 3, n.deliveriesOfOneRun(store))
		n.publishJobs(2)
		assert.Equal(t, 2, n.deliveriesOfOneRun(store))
		assert.Equal(t, 0, n.deliveriesOfOneRun(store))

		stream, err := n.js.Stream(t.Context(), "JOBS")
		require.NoError(t, err)
		require.NoError(t, stream.DeleteMsg(t.Context(), 5))
		assert.Equal(t, 0, n.deliveriesOfOneRun(store), "though the message at the bookmark is gone")
		n.publishJobs(1)
		assert.Equal(t, 1, n.deliveriesOfOneRun(store))

		require.NoError(t, n.js.DeleteStream(t.Context(), "JOBS"))
		n.publishJobs(8)
		assert.Equal(t, 8, n.deliveriesOfOneRun(store), "a stream that was made anew is read whole")
	})
}

func TestAStreamThatWasRestoredFromABackupLosesNoNewMessage(t *testing.T) {
	t.Parallel()
	dir, backup, store := t.TempDir(), t.TempDir(), testbus.SQLite(t)
	during := func(dir string, work func(*testServer)) {
		server := natsserver.New(natsserver.Options{Listen: true, Dir: dir, DisableSync: true})
		require.NoError(t, server.Start(t.Context()))
		defer func() { assert.NoError(t, server.Stop(t.Context())) }()
		n := connectTo(t, server.URL())
		defer n.conn.Close()
		work(n)
	}
	during(dir, func(n *testServer) {
		n.publishJobs(2)
		require.Equal(t, 2, n.deliveriesOfOneRun(store))
	})
	require.NoError(t, os.CopyFS(backup, os.DirFS(dir)))
	during(dir, func(n *testServer) {
		n.publishJobs(3)
		require.Equal(t, 3, n.deliveriesOfOneRun(store), "a restart is not a new stream")
	})
	during(backup, func(n *testServer) {
		n.publishJobs(4) // 3 to 6, of which the bookmark has seen the numbers up to 5
		assert.Equal(t, 4, n.deliveriesOfOneRun(store))
	})
}

func TestThePositionIsSavedWhileTheBusRunsAndTheSubjectsWithIt(t *testing.T) {
	n, store := newServer(t), testbus.SQLite(t)
	set := handlers.Set{handlers.Command(record[job](newSeen()))}
	newer := n.join(bus.Options{Store: store}, set, gulonats.Listen("JOBS", "workers", gulonats.As[job](), gulonats.Subjects("jobs.run", "jobs.new")))
	n.publish(`{}`)
	awaitBookmark(t, store, 1)
	require.NoError(t, newer.Stop(t.Context()))
	require.NoError(t, n.js.DeleteConsumer(t.Context(), "JOBS", "workers"))

	handled := newSeen()
	n.publishTo("jobs.new", `{}`)
	n.join(bus.Options{Store: store}, handlers.Set{handlers.Command(record[job](handled))}, listenTo("jobs.run"))
	assert.Equal(t, "jobs.run", testbus.Receive(t, handled).Name)
}

// failingBookmarks is a decorator whose bookmarks fail with err.
type failingBookmarks struct {
	durability.Store
	err error
}

func (f failingBookmarks) Unwrap() durability.Store                           { return f.Store }
func (f failingBookmarks) SaveBookmark(context.Context, string, []byte) error { return f.err }
func (f failingBookmarks) Bookmark(context.Context, string) ([]byte, error)   { return nil, f.err }

func TestWithoutBookmarksANewConsumerStartsAtTheFirstMessage(t *testing.T) {
	n, store := newServer(t), failingBookmarks{testbus.SQLite(t), durability.ErrNeedsMigration}
	n.publishJobs(2)
	assert.Equal(t, 2, n.deliveriesOfOneRun(store))
	assert.Equal(t, 2, n.deliveriesOfOneRun(store))
}

func TestNoConsumerIsMadeWhileItsBookmarkCannotBeRead(t *testing.T) {
	n, store := newServer(t), failingBookmarks{testbus.SQLite(t), errors.New("the disk is away")}
	require.ErrorContains(t, n.build(jobsStream, bus.Options{Store: store}, nil, listenTo()).Start(t.Context()), "the disk is away")
	_, err := n.js.Consumer(t.Context(), "JOBS", "workers")
	assert.ErrorIs(t, err, jetstream.ErrConsumerNotFound)
}
