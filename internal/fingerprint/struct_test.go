package fingerprint_test

import (
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	"github.com/gulobus/gulo/internal/fingerprint"
)

func TestANewBuildWithUnsetFieldsAgreesWithTheOld(t *testing.T) {
	type paging struct {
		Size int `json:"size" default:"20"`
	}
	type quantity struct {
		Count uint16 `json:"quantity"`
	}
	type Absent struct{ Reason string }
	type newOrder struct {
		quantity
		*Absent
		_       int
		marker  struct{}
		Note    string
		Paging  paging
		At      time.Time
		Since   time.Time  `default:"2026-01-01T00:00:00Z"`
		Host    netip.Addr `default:"127.0.0.1"`
		Gift    *bool      `default:"true"`
		Wrap    *bool      `default:"true"`
		Tags    []string   `default:"a, b"`
		Sizes   []int      `default:"[1,2]"`
		Ratio   float32    `default:"0.1"`
		Foreign int        `default:"5s"`
		Product string     `json:"sku"`
	}
	assert.Equal(t, sumOf(t, order{"tea", 2}), sumOf(t, &newOrder{
		quantity: quantity{2}, Product: "tea", marker: struct{}{},
		Paging: paging{20}, At: time.Time{}.In(time.FixedZone("", 60)), Since: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC),
		Host: netip.MustParseAddr("127.0.0.1"), Gift: new(true), Tags: []string{"a", "b"}, Sizes: []int{1, 2}, Ratio: 0.1,
	}))
}

func TestValuesThatAHandlerCanTellApartDiffer(t *testing.T) {
	type stamped struct {
		time.Time
		Amount int
	}
	type wrapped struct {
		*durationpb.Duration
		Amount int
	}
	type request struct {
		Limit   int    `default:"20"`
		InPath  string `path:"id" json:"-"`
		InQuery string `query:"id"`
		Count   *int
		Filter  *order
		Tags    []string
		ID      int64
		Extra   any
		Stamped stamped
		Wrapped wrapped
	}
	seen := map[fingerprint.Sum]int{}
	for i, r := range []request{
		{}, {Limit: 20}, {InPath: "a"}, {InQuery: "a"}, {Count: new(0)}, {Filter: &order{}},
		{Tags: []string{}}, {Tags: []string{"a", "b"}}, {Tags: []string{"b", "a"}}, {Tags: []string{"ab"}},
		{ID: 1 << 62}, {ID: 1<<62 + 1}, {Extra: 0}, {Extra: "0"}, {Extra: false},
		{Stamped: stamped{Amount: 1}}, {Stamped: stamped{Amount: 2}}, {Wrapped: wrapped{Amount: 1}}, {Wrapped: wrapped{Amount: 2}},
	} {
		sum := sumOf(t, r)
		require.NotContains(t, seen, sum, "request %d equals request %d", i, seen[sum])
		seen[sum] = i
	}
}

func TestRawAndDecodedJSONAgree(t *testing.T) {
	type holder struct{ Extra any }
	assert.Equal(t,
		sumOf(t, holder{json.RawMessage(`{ "b": [1.0], "a": null }`)}),
		sumOf(t, holder{map[string]any{"a": nil, "b": []int{1}}}))
}

func TestAFieldThatCannotBeSeenIsRefusedByName(t *testing.T) {
	type secret struct{ amount int }
	type Loop struct{ *Loop }
	for want, v := range map[string]any{
		"field C: the content of a chan":            struct{ C chan int }{},
		"field F: the content of a func":            struct{ F []func() }{},
		"field R: the content of a io.Reader":       struct{ R io.Reader }{},
		"field Pay: field amount: it is unexported": struct{ Pay map[string]*secret }{map[string]*secret{"": {amount: 1}}},
		"field Loop: it embeds itself":              Loop{},
		`field Skipped: it is tagged json:"-"`: struct {
			Skipped int `json:"-"`
		}{},
		"fields SKU and Code have the same JSON name": struct {
			order
			Code string `json:"sku"`
		}{},
	} {
		_, err := fingerprint.For(reflect.TypeOf(v))
		assert.ErrorContains(t, err, want)
	}
}

type unmarshallable int

func (unmarshallable) MarshalText() ([]byte, error) { return nil, errors.New("no text") }

func TestAValueThatCannotBeHashedIsAnError(t *testing.T) {
	type node struct {
		Next  *node
		Extra any
	}
	hash, err := fingerprint.For(reflect.TypeFor[*node]())
	require.NoError(t, err)
	_, err = hash(node{Next: &node{Next: &node{}}})
	require.NoError(t, err)

	cycle := &node{}
	cycle.Next = cycle
	for want, v := range map[string]any{
		"cyclic":                           cycle,
		"field Extra: it holds a chan":     node{Extra: make(chan int)},
		"no text":                          node{Extra: unmarshallable(1)},
		"invalid character":                node{Extra: json.RawMessage("{,")},
		"the value is a fingerprint_test.": order{},
		"the value is a <nil>":             nil,
	} {
		_, err := hash(v)
		assert.ErrorContains(t, err, want)
	}
}

func TestForFieldsLeavesOutOnlyTopLevelFields(t *testing.T) {
	type Headers struct {
		Key string `header:"Idempotency-Key"`
	}
	type body struct{ Key string }
	type input struct {
		Headers
		Upload io.Reader
		Body   body
	}
	hash, err := fingerprint.ForFields(reflect.TypeFor[input](), func(f reflect.StructField) bool {
		return f.Name != "Key" && f.Name != "Upload"
	})
	require.NoError(t, err)
	sum, err := hash(&input{Headers: Headers{"k"}, Body: body{"b"}})
	require.NoError(t, err)
	assert.Equal(t, jsonSum(t, `{"Body": {"Key": "b"}}`), sum)

	_, err = fingerprint.For(reflect.TypeFor[input]())
	assert.ErrorContains(t, err, "field Upload", "the filtered hasher must not be cached as the whole one")
}

func TestSumsAreEqualExactlyWhenValuesAre(t *testing.T) {
	type message struct {
		A, B  string
		N     *int64
		Lists [][]string
		Map   map[string]string
	}
	word := rapid.SampledFrom([]string{"", "a", "s\x01a", "}"})
	messages := rapid.Custom(func(t *rapid.T) message {
		return message{
			A: word.Draw(t, "A"), B: word.Draw(t, "B"),
			N:     rapid.Ptr(rapid.Int64(), true).Draw(t, "N"),
			Lists: rapid.SliceOfN(rapid.SliceOfN(word, 0, 2), 0, 2).Draw(t, "Lists"),
			Map:   rapid.MapOf(word, word).Draw(t, "Map"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		a, other := messages.Draw(t, "a"), messages.Draw(t, "other")
		b, changed := a, rapid.IntRange(0, 4).Draw(t, "changed")
		reflect.ValueOf(&b).Elem().Field(changed).Set(reflect.ValueOf(other).Field(changed))
		assert.Equal(t, reflect.DeepEqual(a, b), sumOf(t, a) == sumOf(t, &b))
	})
}

func BenchmarkSmallMessage(b *testing.B) {
	hash, err := fingerprint.For(reflect.TypeFor[order]())
	require.NoError(b, err)
	b.ReportAllocs()
	message := &order{"tea", 2}
	for b.Loop() {
		_, _ = hash(message)
	}
}
