package codec_test

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/fingerprint"
	testv1 "github.com/gulobus/gulo/internal/testkit/testproto/v1"
)

func decode[T any](t require.TestingT, body string) (value T) {
	require.NoError(t, codec.Decode([]byte(body), codec.JSON, &value))
	return value
}

func TestOnlyANumberThatAFloatWouldRoundBecomesAJSONNumber(t *testing.T) {
	for _, text := range []string{
		"9007199254740993", "-9007199254740993", "9007199254740993.0", "9.007199254740993e15", "18446744073709551615",
		"1234567890123456800", "0.1234567890123456789", "1e-400",
	} {
		assert.Equal(t, json.Number(text), decode[any](t, text))
	}
	for text, want := range map[string]float64{
		"0": 0, "0.1": 0.1, "0.10000000000000001": 0.1, "0.30000000000000004": 0.30000000000000004, "1.50000000000000000000": 1.5,
		"9007199254740992": 1 << 53, "9223372036854775808": 1 << 63, "1e23": 1e23, "100000000000000000000000": 1e23, "5e-324": 5e-324,
	} {
		assert.Equal(t, []any{want, json.Number("9007199254740993")}, decode[any](t, "["+text+",9007199254740993]"), text)
	}
}

func TestAFloatComesBackAsItself(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := rapid.Float64().Draw(t, "sent")
		body, _, err := codec.Encode(sent)
		require.NoError(t, err)
		got := decode[any](t, string(body))
		if number, ok := got.(json.Number); ok {
			require.True(t, math.Abs(sent) > 1<<53 && math.Abs(sent) < 1e20, "only one that is written as a 64-bit id could be: %s", body)
			got, _ = number.Float64()
		}
		require.Equal(t, sent, got)
	})
}

type (
	embeddedExtra struct{ Embedded any }
	extras        struct {
		embeddedExtra
		Map      map[string]any
		List     []any
		Pointer  *struct{ Any any }
		ByName   map[string]struct{ Any any }
		Declared json.Number
	}
)

func extrasWith(number string) string {
	return strings.ReplaceAll(`{"Embedded":[#,1],"Map":{"a":{"b":[#,1]}},"List":[#,1],"Pointer":{"Any":[#,1]},"ByName":{"a":{"Any":[#,1]}},"Declared":1}`, "#", number)
}

func TestALongNumberSurvivesInEveryKindOfInterface(t *testing.T) {
	got, pair := decode[extras](t, extrasWith("9007199254740993")), []any{json.Number("9007199254740993"), 1.0}
	assert.Equal(t, extras{
		embeddedExtra{pair}, map[string]any{"a": map[string]any{"b": pair}}, pair,
		&struct{ Any any }{pair}, map[string]struct{ Any any }{"a": {pair}}, "1",
	}, got)
	assert.Error(t, codec.Decode([]byte(`9007199254740993 x`), codec.JSON, new(any)))
}

func TestLongNumbersKeepTheirStoredFingerprints(t *testing.T) {
	sum := func(value any) fingerprint.Sum {
		hash, err := fingerprint.For(reflect.TypeOf(value))
		require.NoError(t, err)
		sum, err := hash(value)
		require.NoError(t, err)
		return sum
	}
	body := extrasWith("9007199254740993")
	var rounded extras
	require.NoError(t, json.Unmarshal([]byte(body), &rounded))
	exact := decode[extras](t, body)
	runtime.GC()
	assert.Equal(t, sum(rounded), sum(exact))

	const id = 9007199254740993
	for _, own := range []json.Number{"9007199254740993", json.Number(fmt.Sprint(id))} {
		assert.Equal(t, sum([]any{int64(id)}), sum([]any{own}), "the program's own json.Number counts by its digits")
	}
}

func TestAByteOrderMarkIsSkipped(t *testing.T) {
	const body = "\uFEFF" + `{"text":"é"}`
	assert.Equal(t, "é", decode[struct{ Text string }](t, body).Text)
	var note testv1.Note
	require.NoError(t, codec.Decode([]byte(body), "application/json; charset=utf-8", &note))
	assert.Equal(t, "é", note.GetText())
}

type (
	writeOnly int
	Left      struct{ Twin int }
	Right     struct{ Twin int }
	behind    struct{ Hidden int }
	whole     struct {
		behind
		_       struct{}
		At      time.Time
		Bytes   []byte
		Skipped func() `json:"-"`
		Note    *testv1.Note
		Next    *whole
		ByDay   map[time.Time][]int
	}
	lossy struct {
		Left
		Right
		*behind
		secret  string
		Raw     json.RawMessage
		Lines   []struct{ Extra map[string]any }
		Cause   error
		Done    chan bool
		Level   writeOnly
		ByShare map[float64]int
		Stamp   struct {
			time.Time
			By string
		}
	}
)

func (writeOnly) MarshalText() ([]byte, error) { return []byte("high"), nil }

func TestLossesNamesEachFieldThatCannotTravel(t *testing.T) {
	assert.Empty(t, codec.Losses(reflect.TypeFor[*whole]()))
	assert.Empty(t, codec.Losses(reflect.TypeFor[*testv1.Note]()))

	losses := codec.Losses(reflect.TypeOf(lossy{secret: "lost"}))
	starts := []string{
		"field Twin shares", "field Twin shares", "field behind is an embedded pointer", "field secret is unexported",
		"field Raw holds a json.RawMessage", "field Lines.Extra holds an interface", "field Cause holds the interface error",
		"field Done holds a chan bool", "field Level holds a codec_test.writeOnly", "field ByShare holds a map", "field Stamp.By arrives empty",
	}
	require.Len(t, losses, len(starts))
	for i, start := range starts {
		assert.True(t, strings.HasPrefix(losses[i], start), losses[i])
	}
}
