package transactions

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

// numbered is one of a crowd's calls. noteOf gives its key, and its order's note.
type numbered struct{ N int }

func (numbered) MessageName() string { return "numbered" }

// crowd is a shop whose calls each defer an order and send a receipt, and end together.
type crowd struct {
	*shop
	// also has what some of the calls do besides.
	also map[int]body

	mu       sync.Mutex
	runs     map[int]int
	arriving *sync.WaitGroup
}

// routes are the ways to reach the server that grouped commits must work through.
var routes = map[string]func(*testing.T) func(*postgres.Options){
	"directly": func(*testing.T) func(*postgres.Options) { return func(*postgres.Options) {} },
	"through PgBouncer": func(t *testing.T) func(*postgres.Options) {
		return func(options *postgres.Options) {
			// A pooler passes on no search_path, so the role has it.
			role := options.Schema
			asOperator(t, `CREATE ROLE `+role+` LOGIN SUPERUSER; ALTER ROLE `+role+` SET search_path = `+role)
			t.Cleanup(func() { asOperator(t, `DROP OWNED BY `+role+` CASCADE; DROP ROLE `+role) })
			pooled := testenv.PgBouncer(t, asUser(t, testenv.PostgresURL(t), role))
			options.URL = withParameter(t, withParameter(t, pooled, "default_query_exec_mode", "cache_describe"), "pool_max_conns", "1")
		}
	},
}

func onEachRoute(t *testing.T, test func(t *testing.T, route func(*postgres.Options))) {
	t.Parallel()
	for name, route := range routes {
		t.Run(name, func(t *testing.T) { test(t, route(t)) })
	}
}

func withConnections(t *testing.T, n int) func(*postgres.Options) {
	return func(options *postgres.Options) {
		options.URL = withParameter(t, options.URL, "pool_max_conns", strconv.Itoa(n))
	}
}

func newCrowd(s *shop, options ...handlers.Option) *crowd {
	c := &crowd{shop: s, runs: map[int]int{}}
	s.exec(`ALTER TABLE orders ADD COLUMN transaction bigint DEFAULT txid_current()`)
	s.bus = testbus.New(s.t, bus.Options{
		Store:      s.store,
		Durability: durability.Options{StoreTimeout: testbus.Patience},
		Queues:     map[string]bus.QueueOptions{"receipts": {SendOnly: true}},
	})
	s.bus.Register(
		handlers.Command(c.handle, append(options, handlers.Transactional(), handlers.Dedup(dedup.Deduplicated()))...),
		handlers.Command(func(context.Context, receipt) error { return nil }, handlers.Queue("receipts")),
	)
	require.NoError(s.t, s.bus.Start(s.t.Context()))
	return c
}

func (c *crowd) handle(ctx context.Context, call numbered) error {
	c.mu.Lock()
	c.runs[call.N]++
	arriving := c.arriving
	c.mu.Unlock()
	err := errors.Join(postgres.Defer(ctx, insertOrder, noteOf(call.N)), c.bus.Send(ctx, receipt{}))
	if also := c.also[call.N]; also != nil {
		err = errors.Join(err, also(ctx))
	}
	if arriving != nil {
		arriving.Done()
		arriving.Wait()
	}
	return err
}

func (c *crowd) call(ctx context.Context, n int) error {
	return c.bus.Execute(ctx, numbered{n}, bus.Key(noteOf(n)))
}

// rush makes the calls from first on, whose handlers all return at once. Each answer has a channel.
func (c *crowd) rush(first, count int) []chan error {
	arriving := new(sync.WaitGroup)
	arriving.Add(count)
	c.setArriving(arriving)
	answers := make([]chan error, count)
	for i := range answers {
		answers[i] = make(chan error, 1)
		go func() { answers[i] <- c.call(context.WithValue(c.t.Context(), callersNumber{}, first+i), first+i) }()
	}
	arriving.Wait()
	c.setArriving(nil)
	return answers
}

// callersNumber is the key under which a rushing call's context has its number.
type callersNumber struct{}

func (c *crowd) setArriving(arriving *sync.WaitGroup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.arriving = arriving
}

func (c *crowd) rushSucceeds(first, count int) {
	c.t.Helper()
	for _, answer := range c.rush(first, count) {
		require.NoError(c.t, testbus.Receive(c.t, answer))
	}
}

func (c *crowd) transactions() int {
	return c.count(`(SELECT DISTINCT transaction FROM orders) AS used`)
}

// assertCommitted checks that just these calls have an order, a receipt and a finished claim, and one of each.
func (c *crowd) assertCommitted(calls []int) {
	c.t.Helper()
	notes := make([]string, len(calls))
	for i, n := range calls {
		notes[i] = noteOf(n)
	}
	assert.ElementsMatch(c.t, notes, c.orders())
	assert.Equal(c.t, len(calls), c.count(`envelopes WHERE queue = 'receipts'`))
	assert.Equal(c.t, len(calls), c.count(`claims WHERE state <> 1`))
}

func (c *crowd) assertNoHandlerRanTwice() {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	for n, runs := range c.runs {
		assert.Equal(c.t, 1, runs, "the runs of call %d", n)
	}
}

func upTo(end int) []int {
	numbers := make([]int, end)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

// deferring is a handler that defers statements without arguments.
func deferring(statements ...string) body {
	return func(ctx context.Context) (err error) {
		for _, statement := range statements {
			err = errors.Join(err, postgres.Defer(ctx, statement))
		}
		return err
	}
}

func sqlStateOf(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

func noteOf(n int) string { return "call-" + strconv.Itoa(n) }
