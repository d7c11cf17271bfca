package gulonats_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	gulonats "github.com/gulobus/gulo/transports/nats"
)

// users gives the user "app" some permissions. A client that names no user may do anything.
func users(permissions string) string {
	return fmt.Sprintf("no_auth_user: admin\nauthorization { users: [{user: admin, password: a}, {user: app, password: p, permissions: {%s}}] }", permissions)
}

func (n *testServer) asApp() *testServer {
	app := *n
	app.url = strings.Replace(n.url, "//", "//app:p@", 1)
	return &app
}

func TestStartNamesAMissingPermission(t *testing.T) {
	for permissions, want := range map[string]string{
		`publish: {deny: "$JS.API.STREAM.INFO.>"}`:     "publish to $JS.API.STREAM.INFO.JOBS",
		`publish: {deny: "$JS.API.STREAM.CREATE.>"}`:   "publish to $JS.API.STREAM.CREATE.JOBS",
		`publish: {deny: "$JS.API.CONSUMER.CREATE.>"}`: "publish to $JS.API.CONSUMER.CREATE.JOBS.workers",
		`subscribe: {deny: "_INBOX.>"}`:                "subscribe to _INBOX.>",
	} {
		t.Run(want, func(t *testing.T) {
			n, _ := newConfiguredServer(t, users(permissions))
			b := n.asApp().build(jobsStream, bus.Options{}, handlers.Set{handlers.Command(record[job](nil))}, listenForJobs)
			assert.ErrorContains(t, b.Start(t.Context()), want)
		})
	}
}

func TestAMissingPermissionIsNamedAndWorkResumesOnceItIsGranted(t *testing.T) {
	n, reload := newConfiguredServer(t, users(`publish: {deny: ["jobs.run", "rpc.run", "$JS.API.CONSUMER.MSG.NEXT.>"]}, subscribe: {deny: "rpc.run"}`))
	store, handled, log := testbus.SQLite(t), newSeen(), &logs{}
	b := n.asApp().join(bus.Options{Store: store, Retry: twoAttempts, Telemetry: log.telemetry()},
		handlers.Set{handlers.Command(record[job](handled)), handlers.Command(func(context.Context, stray) error { return nil })},
		listenForJobs, gulonats.Route[job]("jobs.run"), gulonats.Remote[stray]("rpc.run"), gulonats.Serve[stray]("rpc.run"))

	require.NoError(t, b.Send(t.Context(), job{}))
	err := b.Execute(t.Context(), stray{})
	require.ErrorIs(t, err, nats.ErrPermissionViolation)
	assert.Equal(t, "BROKER_DENIED", message.Public(err).Reason)
	log.await(t, "may not publish to jobs.run")
	testbus.Eventually(t, "health names both", func() bool {
		health := fmt.Sprint(b.Health(t.Context()))
		return strings.Contains(health, "subscribe to rpc.run") && strings.Contains(health, "publish to $JS.API.CONSUMER.MSG.NEXT.JOBS.workers")
	})

	reload(users(""))
	testbus.Receive(t, handled)
	testbus.Eventually(t, "requests are served", func() bool { return b.Execute(t.Context(), stray{}) == nil })
	testbus.Eventually(t, "ready", func() bool { return b.Health(t.Context()).Ready })
	assert.Empty(t, deadLetters(t, store))
	assert.Equal(t, 1, strings.Count(log.String(), `a permission is missing" transport=nats error="the NATS user may not publish to jobs.run`))
}

func TestADeniedAcknowledgementShowsInHealthAndReachesTheUsersOwnHandler(t *testing.T) {
	n, _ := newConfiguredServer(t, users(`publish: {deny: "$JS.ACK.>"}`))
	conn := connectTo(t, n.asApp().url).conn
	var heard atomic.Bool
	conn.SetErrorHandler(func(*nats.Conn, *nats.Subscription, error) { heard.Store(true) })
	b := testbus.New(t, bus.Options{})
	b.Register(handlers.Command(record[job](newSeen())))
	gulonats.New(b, gulonats.Options{Conn: conn, Streams: []jetstream.StreamConfig{jobsStream}}, listenForJobs)
	require.NoError(t, b.Start(t.Context()))
	n.publish(`{}`)
	testbus.Eventually(t, "health names it", func() bool {
		return heard.Load() && strings.Contains(fmt.Sprint(b.Health(t.Context())), "publish to $JS.ACK.JOBS.workers.>")
	})
}

func TestTheDocumentedPermissionsAreEnough(t *testing.T) {
	page, err := os.ReadFile("../../docs/nats.md")
	require.NoError(t, err)
	block := regexp.MustCompile(`(?s)\npermissions: \{\r?\n(.*?)\n\}`).FindSubmatch(page)
	require.NotNil(t, block, "the page shows a user's permissions")
	names := strings.NewReplacer("ORDERS", "JOBS", "warehouse", "workers", "orders.ship", "jobs.run", "prices.quote", "rpc.run")
	n, _ := newConfiguredServer(t, users(names.Replace(string(block[1]))+"\n"))
	store, handled, log := testbus.SQLite(t), newSeen(), &logs{}
	n.joinWith(jetstream.StreamConfig{Name: "JOBS"}, bus.Options{}, nil)
	b := n.asApp().join(bus.Options{Store: store, Retry: twoAttempts, Telemetry: log.telemetry()},
		handlers.Set{handlers.Command(record[job](handled)), handlers.Command(func(context.Context, stray) error { return nil })},
		listenForJobs, gulonats.Route[job]("jobs.run"), gulonats.Remote[stray]("rpc.run"), gulonats.Serve[stray]("rpc.run"))
	require.NoError(t, b.Execute(t.Context(), stray{}))
	for range 2 {
		require.NoError(t, b.Send(t.Context(), job{}))
		testbus.Receive(t, handled)
		n.drained(store)
		require.NoError(t, n.js.DeleteConsumer(t.Context(), "JOBS", "workers"))
	}
	require.NoError(t, b.Stop(t.Context()))
	assert.NotContains(t, log.String(), "permission")
}
