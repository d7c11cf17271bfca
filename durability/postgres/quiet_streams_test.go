package postgres_test

import (
	"context"
	"iter"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
)

type uploadedLine struct{}

func (uploadedLine) MessageName() string { return "uploaded_line" }

func storeLine(ctx context.Context, _ uploadedLine) (bool, error) {
	tx, err := postgres.Tx(ctx)
	if err != nil {
		return false, err
	}
	_, err = tx.Exec(ctx, `INSERT INTO lines DEFAULT VALUES`)
	return true, err
}

func storeLines(ctx context.Context, lines iter.Seq2[uploadedLine, error]) (stored bool, _ error) {
	for line, err := range lines {
		if err == nil {
			stored, err = storeLine(ctx, line)
		}
		if err != nil {
			return false, err
		}
	}
	return stored, nil
}

func TestQuietStreamsEndAtTheirTimeoutAndStarveNobody(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresDatabase(t)
	store, operator := open(t, postgres.Options{URL: with(t, url, "pool_max_conns", "4")}), operatorSession(t, url)
	runSQL(t, operator, `CREATE TABLE lines ()`)
	b := bus.New(bus.Options{
		Store: store, Durability: durability.Options{EnableMessageDeduplication: true},
		Telemetry: telemetry.Options{Logger: slog.New(slog.DiscardHandler)},
	})
	b.Register(
		handlers.ClientStream(storeLines, handlers.Transactional(), handlers.Timeout(2*time.Second)),
		handlers.Request(storeLine, handlers.Transactional(), handlers.Dedup(dedup.Idempotent())),
	)
	require.NoError(t, b.Start(t.Context()))
	t.Cleanup(func() { assert.NoError(t, b.Stop(context.Background())) })

	oneLineAndSilence := func(yield func(uploadedLine, error) bool) {
		yield(uploadedLine{}, nil)
		<-t.Context().Done()
	}
	streams := make([]<-chan error, 100)
	for i := range streams {
		streams[i] = inBackground(func() error {
			_, err := bus.InvokeClientStream[bool](t.Context(), b, oneLineAndSilence)
			return err
		})
	}
	require.Eventually(t, func() bool { return store.Pool().Stat().AcquiredConns() == 4 }, generousWait, checkEvery)

	ctx, cancel := context.WithTimeout(t.Context(), generousWait)
	defer cancel()
	_, err := bus.Invoke[bool](ctx, b, uploadedLine{}, bus.Key("behind the streams"))
	require.NoError(t, err)
	for _, ended := range streams {
		assert.Equal(t, message.DeadlineExceeded, message.Public(<-ended).Code)
	}
	require.Eventually(t, func() bool { return store.Pool().Stat().AcquiredConns() == 0 }, generousWait, checkEvery)
	assert.Equal(t, 1, numberFrom(t, operator, `SELECT count(*) FROM lines`))
}
