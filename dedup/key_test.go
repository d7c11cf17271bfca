package dedup_test

import (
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
	}
	badKeys = []string{`"`, `"k`, `"k"x`, `"k\"`, `"\k"`, "a\x00b", "a\tb", "a\nb", "\xff", longestKey + "k"}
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
