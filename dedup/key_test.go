package dedup_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
)

var (
	longestKey = strings.Repeat("k", 255)
	goodKeys   = map[string]string{
		"": "", " \t": "", `""`: "", `" "`: "", "k": "k", " k\t": "k", `"k"`: "k", `" k "`: "k", `a"b`: `a"b`,
		`"a\"b\\"`: `a"b\`, "Ké y": "Ké y", longestKey: longestKey, `"` + longestKey + `"`: longestKey,
		`"k";v=1`: "k", `"k"; a;b="x,\"y";c=?1`: "k", `"k", "k"`: "k", `"k";v=1,"k" , k`: "k", `"a, b"`: "a, b",
		"a, b": "a, b", "k;v=1": "k;v=1", "1,1": "1,1",
	}
	badKeys = []string{`"k", "j"`, `"k";`, `"k";v="`, `"k" "k"`, `"`, `"k`, `"k"x`, `"k\"`, `"\k"`, "a\x00b", "a\tb", "a\nb", "\xff", longestKey + "k"}
)

func TestAKeyIsBareOrQuotedAndMayBeRepeatedButNotChanged(t *testing.T) {
	for value, want := range goodKeys {
		key, err := dedup.ParseKey([]string{value, value})
		require.NoError(t, err, value)
		assert.Equal(t, want, key)
	}
	for _, value := range badKeys {
		_, err := dedup.ParseKey([]string{value})
		require.ErrorIs(t, err, dedup.ErrKeyInvalid, value)
	}
	for _, values := range [][]string{{"k", "K"}, {"", "k"}, {"k", ""}} {
		_, err := dedup.ParseKey(values)
		require.ErrorIs(t, err, dedup.ErrKeyInvalid, values)
	}
}

func FuzzParseKey(f *testing.F) {
	for value := range goodKeys {
		f.Add(value)
	}
	for _, value := range badKeys {
		f.Add(value)
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	f.Fuzz(func(t *testing.T, value string) {
		key, err := dedup.ParseKey([]string{value})
		if err != nil {
			require.ErrorIs(t, err, dedup.ErrKeyInvalid)
			require.Empty(t, key)
			return
		}
		require.True(t, len(key) <= 255 && utf8.ValidString(key) && !strings.ContainsFunc(key, unicode.IsControl))
		require.Equal(t, key == "", strings.TrimSpace(key) == "")
		again, err := dedup.ParseKey([]string{value, `"` + quote.Replace(key) + `"`})
		require.NoError(t, err)
		require.Equal(t, key, again)
	})
}

func TestCheckKeyRefusesWhatDoWouldWithoutAskingTheStore(t *testing.T) {
	engine := dedup.NewEngine(nil, dedup.EngineOptions{})
	check := func(policy dedup.Policy, call dedup.Call) error {
		guard, err := engine.Guard(dedup.Operation{Name: "pay", Message: reflect.TypeFor[Charge]()}, policy)
		require.NoError(t, err)
		return guard.CheckKey(call)
	}
	byInvoice := dedup.Deduplicated(dedup.KeyFrom(func(c Charge) string { return c.Invoice }))
	require.NoError(t, check(dedup.Off(), dedup.Call{Message: Charge{}}))
	require.NoError(t, check(dedup.Deduplicated(), dedup.Call{Key: "k", Message: Charge{}}))
	require.NoError(t, check(dedup.Deduplicated(dedup.Optional()), dedup.Call{Message: Charge{}}))
	require.NoError(t, check(byInvoice, dedup.Call{Message: Charge{Invoice: "A1"}}))
	require.ErrorIs(t, check(dedup.Deduplicated(), dedup.Call{Key: " ", Message: Charge{}}), dedup.ErrKeyMissing)
	require.ErrorIs(t, check(byInvoice, dedup.Call{Key: "k", Message: Charge{}}), dedup.ErrKeyMissing)
	require.ErrorIs(t, check(byInvoice, dedup.Call{Message: Charge{Invoice: "a\x00"}}), dedup.ErrKeyInvalid)
}

func TestAKeyThatAProxyJoinedToItselfIsARepeatOfThatKey(t *testing.T) {
	const uuid = "8e03978e-40d5-43e8-bc93-6894a57f9324"
	runs := 0
	ask := serveHTTP(t, start(t, newSQLite(t), dedup.EngineOptions{}).Engine, dedup.Idempotent(dedup.AtMostOnce()), func(context.Context) (string, error) {
		runs++
		return fmt.Sprint(runs), nil
	})
	for _, sameKey := range [][]string{
		{"k", "k, k", "k, k, k", `"k";v=1`, `"k", "k"`, "k, k"},
		{"j, j", "j"},
		{uuid, uuid + "," + uuid},
		{"a,b", "a,b, a,b"},
		{"1"}, {"1,1"}, {"k, j"}, {"k;v=1"}, {"k,"}, {"k, k,"},
	} {
		want := fmt.Sprint(runs + 1)
		for _, key := range sameKey {
			assert.Equal(t, want, ask(t.Context(), key), key)
		}
	}
}

func TestAJoinedKeyThatWasStoredWholeStillMatches(t *testing.T) {
	engine := start(t, &inMemory{}, dedup.EngineOptions{})
	// A key from a message is stored as it stands, as earlier builds store every key.
	whole, err := engine.Guard(dedup.Operation{Name: "pay", Message: reflect.TypeFor[Charge]()},
		dedup.Deduplicated(dedup.KeyFrom(func(c Charge) string { return c.Invoice })))
	require.NoError(t, err)
	storeWhole := func(key string) error {
		_, err := whole.Do(t.Context(), dedup.Call{Message: Charge{Invoice: key}}, succeed)
		return err
	}
	guard := engine.guard(t, dedup.Deduplicated(dedup.AtMostOnce()))
	require.NoError(t, storeWhole("old, old"))
	require.ErrorIs(t, call(t.Context(), guard, "old, old", succeed).err, dedup.ErrDuplicate)
	require.NoError(t, call(t.Context(), guard, "new, new", succeed).err)
	require.ErrorIs(t, storeWhole("new, new"), dedup.ErrDuplicate)

	original, ended := running(t, guard, "k", "", dedup.Release(errors.New("declined")))
	require.ErrorIs(t, call(t.Context(), guard, "k, k", succeed).err, dedup.ErrInFlight)
	original.open()
	receive(t, ended)
	require.NoError(t, call(t.Context(), guard, "k, k", succeed).err, "a refusal is no unknown outcome")
}
