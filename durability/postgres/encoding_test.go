package postgres_test

import (
	"context"
	"crypto/rand"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func databaseEncodedAs(t *testing.T, encoding string) string {
	t.Helper()
	shared, name := testenv.PostgresURL(t), "gulo_test_"+strings.ToLower(rand.Text())
	operator := operatorSession(t, shared)
	runSQL(t, operator, `CREATE DATABASE `+name+` TEMPLATE template0 LOCALE 'C' ENCODING '`+encoding+`'`)
	t.Cleanup(func() {
		_, err := operator.Exec(context.Background(), `DROP DATABASE `+name+` WITH (FORCE)`)
		assert.NoError(t, err)
	})
	parsed, err := url.Parse(shared)
	require.NoError(t, err)
	parsed.Path = name
	return parsed.String()
}

func TestTextThatTheDatabasesEncodingLacksWedgesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ server, client, group, stored string }{
		"LATIN1, converted": {"LATIN1", "UTF8", "€", `é \u20ac \U0001f600`},
		"LATIN1, as it is":  {"LATIN1", "LATIN1", "€", "é € 😀"},
		"another encoding":  {"EUC_JP", "UTF8", "日本", `\u00e9 \u20ac \U0001f600`},
	} {
		t.Run(name, func(t *testing.T) {
			const text = "é € 😀"
			store := storeWithTables(t, postgres.Options{URL: with(t, databaseEncodedAs(t, c.server), "client_encoding", c.client)})
			claim := newClaim(1)
			claim.Label = dedup.Label{Tenant: text, Caller: text, Operation: text, Key: text}
			copy(claim.ID[:], dedup.KeyPrefix(text))
			assert.Equal(t, []dedup.Verdict{dedup.Applied}, write(t, store, claim))
			assert.Equal(t, []dedup.Verdict{dedup.Applied}, write(t, store, withAction(dedup.ActionRenew, claim)...))
			found, err := store.FindClaims(t.Context(), text, 10)
			require.NoError(t, err)
			assert.Len(t, found, 1)

			require.NoError(t, store.Enqueue(t.Context(), entriesFor(2, func(_ int, e *durability.Entry) {
				e.Group, e.Ticket, e.MessageID, e.Envelope = c.group, c.group, text, []byte(text)
			})))
			settleAs(t, store, durability.Retry, durability.Failure{Error: text}, fetchUpTo(t, store, 2))
			settleAs(t, store, durability.Dead, durability.Failure{Error: text}, fetchUpTo(t, store, 2))
			dead, err := store.DeadLetters(t.Context(), durability.DeadFilter{ErrorContains: "€"}, 10)
			require.NoError(t, err)
			require.Len(t, dead, 1)
			assert.Equal(t, c.stored, dead[0].Failure.Error)
			assert.Equal(t, text, string(dead[0].Envelope))
			canceled, err := store.Cancel(t.Context(), c.group)
			require.NoError(t, err)
			assert.Equal(t, 1, canceled)
		})
	}
}
