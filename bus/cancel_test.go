package bus_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
)

func TestAnInnerCancelTakesEffectOnlyIfItsHandlerSucceeds(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var b *bus.Bus
		timer := func(ctx context.Context, ticket string) error {
			return b.Send(ctx, job{}, bus.Ticket(ticket), bus.Delay(time.Hour))
		}
		b = db.instance(handlers.Command(ignore[job]),
			handlers.Request(func(ctx context.Context, c charge) (string, error) {
				found, err := b.Cancel(ctx, c.Card)
				assert.True(t, found)
				return "", errors.Join(err, map[string]error{"stays": errBoom}[c.Card])
			}, handlers.Transactional()),
			handlers.Request(func(ctx context.Context, o order) (string, error) {
				err := timer(ctx, o.SKU)
				_ = invoke(ctx, b, charge{o.SKU})
				return "", err
			}, handlers.Transactional()))

		for _, ticket := range []string{"stays", "goes"} {
			require.NoError(t, timer(t.Context(), ticket))
			require.NoError(t, invoke(t.Context(), b, order{SKU: ticket}))
		}
		assert.Equal(t, 2, db.count("envelopes WHERE ticket = 'stays'"), "the stored timer and the pending one")
		assert.Zero(t, db.count("envelopes WHERE ticket = 'goes'"))
	})
}

func TestAHandlerThatSetsItsTimersAgainAndAgainLeavesTheLastOfEach(t *testing.T) {
	t.Parallel()
	const rounds, tickets = 10_000, 10
	var (
		b    *bus.Bus
		jobs journal[job]
	)
	b = inMemory(t, handlers.Command(jobs.handle), handlers.Request(func(ctx context.Context, _ order) (string, error) {
		for i := range rounds {
			ticket := strconv.Itoa(i % tickets)
			found, err := b.Cancel(ctx, ticket)
			assert.Equal(t, i >= tickets, found)
			err = errors.Join(err, b.Send(ctx, job{strconv.Itoa(i)}, bus.Ticket(ticket)))
			if err != nil {
				return "", err
			}
		}
		return "", nil
	}))
	require.NoError(t, invoke(t.Context(), b, order{}))
	require.NoError(t, stop(b, patience))

	var want []job
	for i := rounds - tickets; i < rounds; i++ {
		want = append(want, job{strconv.Itoa(i)})
	}
	assert.ElementsMatch(t, want, jobs.all())
}
