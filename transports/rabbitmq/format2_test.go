package gulorabbit_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/message"
	gulorabbit "github.com/gulobus/gulo/transports/rabbitmq"
)

// The other fixtures here are read in test/system, which has no node running.
const format2 = "../../test/system/testdata/format2"

func TestFormat2Messages(t *testing.T) {
	s, dir := newService(t), t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(format2)))
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "sqlite.sqlite3")})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
	s.store, s.Name = store, "format2" // the inbox knows the queue by its name
	s.startWith(gulorabbit.Listen(s.Name, gulorabbit.Trusted(), gulorabbit.InOrder()))

	content, err := os.ReadFile(filepath.Join(dir, "rabbitmq.json"))
	require.NoError(t, err)
	var messages []struct {
		amqp.Publishing
		Body string
	}
	require.NoError(t, json.Unmarshal(content, &messages))
	for _, msg := range messages {
		msg.Publishing.Body = []byte(msg.Body)
		s.Publish(msg.Publishing)
	}

	got := s.jobs.Await(t, "unseen")
	assert.Equal(t, []string{"unseen"}, s.jobs.Names(), "the inbox has seen the first message of the group")
	assert.Equal(t, "2026-12-31", got.SentAt.UTC().Format(time.DateOnly))
	assert.Equal(t, message.Envelope{
		ID: messages[1].MessageId, SentAt: got.SentAt, Name: "jobs.run", ContentType: "application/json", Body: []byte(`{"name":"unseen"}`),
		Key: "key é", Caller: message.Caller{ID: "ann", Tenant: "acme"}, CorrelationID: "order-1", Group: "group é",
		Headers: map[string]string{"region": "é\n"}, ExpiresAt: time.Date(2200, 1, 2, 3, 4, 5, 6, time.UTC),
	}, got)
}
