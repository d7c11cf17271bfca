package transactions

import (
	"context"
	"database/sql"
	"errors"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

func deferringOrder(note any) body {
	return func(ctx context.Context) error { return postgres.Defer(ctx, insertOrder, note) }
}

func TestDeferredStatementsCommitInOrderOrNotAtAll(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			s := postgresShop(t, func(options *postgres.Options) {
				options.URL = withParameter(t, options.URL, "default_query_exec_mode", mode)
			}).start()
			s.commits(func(ctx context.Context) error {
				return errors.Join(
					postgres.Defer(ctx, insertOrder, "it's"),
					postgres.Defer(ctx, `UPDATE orders SET note = note || @more`, pgx.NamedArgs{"more": " $1"}),
					postgres.Defer(ctx, `DELETE FROM orders WHERE length(note) > $1 RETURNING note`, 100))
			}, "it's $1")
			assert.ErrorIs(t, s.fails(thenDeclining(deferringOrder("a"))), errDeclined)

			err := s.fails(func(ctx context.Context) error {
				return errors.Join(deferringOrder("a")(ctx), deferringOrder(nil)(ctx))
			})
			assert.Equal(t, "23502", sqlStateOf(err))
			assert.Equal(t, "42P01", sqlStateOf(s.fails(deferring(`DELETE FROM missing`))))
			assert.Error(t, s.fails(deferringOrder(make(chan int))))
		})
	}
}

func TestDeferredStatementsFollowThoseOfTheHandlersTransaction(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	rename, plain := deferring(`UPDATE orders SET note = note || ', renamed'`), s.afterSQLInsert(func(context.Context, *sql.Tx) error { return nil })
	s.commits(func(ctx context.Context) error { return errors.Join(rename(ctx), plain(ctx)) }, "first, renamed")
	err := s.fails(func(ctx context.Context) error { return errors.Join(plain(ctx), deferringOrder(nil)(ctx)) })
	assert.Equal(t, "23502", sqlStateOf(err))
}

func TestAHandlerThatOnlyDefersHoldsNoConnection(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	s.commits(func(ctx context.Context) error {
		err := deferringOrder("a")(ctx)
		assert.Zero(t, s.store.(*postgres.Store).Pool().Stat().AcquiredConns())
		return err
	}, "a")
}

func TestArgumentsAreCapturedByDefer(t *testing.T) {
	t.Parallel()
	postgresShop(t).start().commits(func(ctx context.Context) error {
		text, list, bytes := "pointer", []string{"slice"}, []byte("bytes")
		document := map[string]any{"inner": []any{"map"}}
		nullable := &sql.NullString{String: "valuer", Valid: true}
		err := postgres.Defer(ctx, `INSERT INTO orders (note) VALUES ($1), (($2::text[])[1]), (encode($3, 'escape')), ($4::jsonb #>> '{inner,0}'), ($5)`,
			&text, list, bytes, document, nullable)
		text, list[0], bytes[0], document["inner"].([]any)[0], nullable.String = "x", "x", 'x', "x", "x"
		return err
	}, "pointer", "slice", "bytes", "map", "valuer")
}

// money keeps its amount where Defer cannot copy it.
type money struct{ cents *big.Int }

func (m money) MarshalJSON() ([]byte, error) { return m.cents.MarshalJSON() }

func TestAChangeToWhatDeferCannotCopyFailsTheCall(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	thenAdding := func(cents int64) body {
		return func(ctx context.Context) error {
			sum := money{big.NewInt(100)}
			defer sum.cents.Add(sum.cents, big.NewInt(cents))
			return postgres.Defer(ctx, `INSERT INTO orders (note) VALUES (($1::jsonb ->> 'Sum') || host($2))`, struct{ Sum money }{sum}, netip.IPv6Loopback())
		}
	}
	s.commits(thenAdding(0), "100::1")
	assert.ErrorContains(t, s.fails(thenAdding(1)), "changed after Defer")
}

func TestOnlyASingleDataChangeCanBeDeferred(t *testing.T) {
	onEachRoute(t, func(t *testing.T, route func(*postgres.Options)) {
		s := postgresShop(t, route).start()
		for statement, cause := range map[string]string{
			``:                                   "is no INSERT",
			`SET search_path = elsewhere`:        "is no INSERT",
			`/* INSERT */ commit`:                "is no INSERT",
			`DROP TABLE orders`:                  "is no INSERT",
			`SELECT 'INSERT'`:                    "is no INSERT",
			`WITH one AS (SELECT 1) TABLE one`:   "is no INSERT",
			`DELETE FROM orders; COMMIT`:         "several commands",
			`DELETE FROM orders WHERE note = 'a`: "not closed",
			`DELETE FROM orders WHERE note = $1`: "1 parameters, and got 0",
			"DELETE FROM orders -- \x00":         "NUL",
		} {
			assert.ErrorContains(t, s.fails(deferring(statement)), cause, statement)
		}
		s.commits(deferring(
			"\t-- a note; COMMIT\n insert into orders values (';$1');; ",
			`WITH new AS (INSERT INTO orders VALUES ($a$'; $2$a$) RETURNING note) SELECT * FROM new`,
			`INSERT /* ; /* nested */ ; */ INTO orders VALUES (E'\';')`,
		), ";$1", "'; $2", "';")
	})
}

func TestHugeDeferredWritesCommit(t *testing.T) {
	onEachRoute(t, func(t *testing.T, route func(*postgres.Options)) {
		s := postgresShop(t, route).start()
		huge := strings.Repeat("x", 8<<20)
		s.commits(deferringOrder(huge), huge)
		s.commits(deferring(`INSERT INTO orders VALUES (left('`+huge[:1<<20]+`', 1))`), "x")
		require.NoError(t, s.run("many", func(ctx context.Context) (err error) {
			for range 5000 {
				err = errors.Join(err, deferringOrder("a")(ctx))
			}
			return err
		}))
		assert.Equal(t, 5000, s.count("orders"))
	})
}

func TestDeferSaysWhereItCannotBeUsed(t *testing.T) {
	t.Parallel()
	assert.ErrorContains(t, deferringOrder("a")(t.Context()), "not a handler's")
	assert.ErrorContains(t, sqliteShop(t).start().fails(deferringOrder("a")), "only PostgreSQL")

	s := postgresShop(t).start()
	kept := make(chan context.Context, 1)
	s.commits(func(ctx context.Context) error {
		kept <- ctx
		return nil
	})
	assert.ErrorContains(t, deferringOrder("late")(<-kept), "has ended")

	plain := testbus.New(t, bus.Options{Store: s.store})
	plain.Register(handlers.Command(func(ctx context.Context, _ numbered) error { return deferringOrder("a")(ctx) }))
	require.NoError(t, plain.Start(t.Context()))
	assert.ErrorContains(t, plain.Execute(t.Context(), numbered{}), "handlers.Transactional()")
	assert.Empty(t, s.orders())
}

func TestANestedHandlersStatementsGoWithItsOutcomeAndItsCallers(t *testing.T) {
	t.Parallel()
	s := postgresShop(t)
	b := testbus.New(t, bus.Options{Store: s.store})
	outcome := errDeclined
	b.Register(
		handlers.Command(func(ctx context.Context, inner numbered) error {
			if inner.N == 0 {
				return thenDeclining(deferringOrder("failed"))(ctx)
			}
			return deferringOrder("inner")(ctx)
		}, handlers.Transactional(), handlers.Dedup(dedup.Deduplicated())),
		handlers.Command(func(ctx context.Context, _ order) error {
			assert.ErrorIs(t, b.Execute(ctx, numbered{0}, bus.Key("0")), errDeclined)
			return errors.Join(b.Execute(ctx, numbered{1}, bus.Key("1")), deferringOrder("outer")(ctx), outcome)
		}, handlers.Transactional()),
	)
	require.NoError(t, b.Start(t.Context()))
	require.ErrorIs(t, b.Execute(t.Context(), order{}), errDeclined)
	assert.Empty(t, s.orders())

	outcome = nil
	require.NoError(t, b.Execute(t.Context(), order{}))
	assert.ErrorIs(t, b.Execute(t.Context(), numbered{1}, bus.Key("1")), dedup.ErrDuplicate)
	assert.Equal(t, []string{"inner", "outer"}, s.orders())
}

func TestQueuedMessagesDeferToo(t *testing.T) {
	onEachRoute(t, func(t *testing.T, route func(*postgres.Options)) {
		c := newCrowd(postgresShop(t, route, withConnections(t, 4)), handlers.Retry(handlers.RetryRule{Attempts: 2, Delay: time.Millisecond}))
		c.also = map[int]body{100: deferringOrder(nil)}
		for _, n := range append([]int{100}, upTo(100)...) {
			require.NoError(t, c.bus.Send(t.Context(), numbered{n}, bus.Key(noteOf(n))))
		}
		testbus.Eventually(t, "an empty queue", func() bool { return c.count(`envelopes WHERE queue <> 'receipts'`) == 0 })
		c.assertCommitted(upTo(100))
		dead, err := c.store.DeadLetters(t.Context(), durability.DeadFilter{}, 10)
		require.NoError(t, err)
		require.Len(t, dead, 1)
		assert.Contains(t, dead[0].Failure.Error, "not-null")
	})
}

// wrapped stands for a decorator that watches commits, and so must see each of them.
type wrapped struct{ durability.Store }

func (w wrapped) Unwrap() durability.Store { return w.Store }

func TestDeferWorksBehindADecorator(t *testing.T) {
	t.Parallel()
	s := postgresShop(t)
	s.store = wrapped{s.store}
	s.start().commits(deferringOrder("a"), "a")
}
