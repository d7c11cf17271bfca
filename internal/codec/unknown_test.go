package codec_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/internal/codec"
)

func TestUnknownMembersSurviveAtAnyDepth(t *testing.T) {
	type line struct{ N int }
	type item struct {
		N   int
		SKU string
	}
	type order struct {
		Items []item `json:",omitempty"`
		line
		Note  string          `json:"note,omitempty"`
		Ship  *line           `json:",omitempty"`
		Lines []line          `json:",omitempty"`
		By    map[string]line `json:",omitempty"`
		At    time.Time       `json:",omitzero"`
	}
	const lines = `{"N":0,"Lines":[{"N":1,"x":"a"},{"N":2,"x":"b"},{"N":3,"x":"c"}]}`
	const items = `{"N":0,"Items":[{"N":1,"SKU":"tea","x":"a"},{"N":1,"SKU":"jam","x":"b"}]}`
	for name, c := range map[string]struct {
		stored string
		change func(*order)
		want   string
	}{
		"at the top":       {`{"N":1,"x":[1e400]}`, func(o *order) { o.N++ }, `{"N":2,"x":[1e400]}`},
		"in another case":  {`{"n":1,"NOTE":"a"}`, func(o *order) { o.N, o.Note = 2, "" }, `{"N":2}`},
		"behind a pointer": {`{"N":0,"Ship":{"N":1,"x":1}}`, func(o *order) { o.Ship.N++ }, `{"N":0,"Ship":{"N":2,"x":1}}`},
		"cleared":          {`{"N":0,"Ship":{"N":1,"x":1}}`, func(o *order) { o.Ship = nil }, `{"N":0}`},
		"in a map": {`{"N":0,"By":{"a":{"N":1,"x":1},"b":{"N":1,"x":2}}}`, func(o *order) { o.By["a"] = line{2}; delete(o.By, "b") },
			`{"By":{"a":{"N":2,"x":1}},"N":0}`},
		"beside a type that decodes itself": {`{"N":0,"At":"2020-01-01T00:00:00.000Z"}`, func(o *order) { o.At = o.At.AddDate(1, 0, 0) },
			`{"At":"2021-01-01T00:00:00Z","N":0}`},
		"an element removed":              {lines, func(o *order) { o.Lines = o.Lines[1:] }, `{"Lines":[{"N":2,"x":"b"},{"N":3,"x":"c"}],"N":0}`},
		"elements reversed":               {lines, func(o *order) { slices.Reverse(o.Lines) }, `{"Lines":[{"N":3,"x":"c"},{"N":2,"x":"b"},{"N":1,"x":"a"}],"N":0}`},
		"an element changed in its place": {lines, func(o *order) { o.Lines[1].N = 8 }, `{"Lines":[{"N":1,"x":"a"},{"N":8,"x":"b"},{"N":3,"x":"c"}],"N":0}`},
		"one changed among others added": {lines, func(o *order) { o.Lines = []line{{7}, {1}, {8}, {3}, {9}} },
			`{"Lines":[{"N":7},{"N":1,"x":"a"},{"N":8},{"N":3,"x":"c"},{"N":9}],"N":0}`},
		"one removed and the next changed": {items, func(o *order) { o.Items = []item{{5, "jam"}} }, `{"Items":[{"N":5,"SKU":"jam","x":"b"}],"N":0}`},
		"one replaced":                     {items, func(o *order) { o.Items[0].SKU = "egg" }, `{"Items":[{"N":1,"SKU":"egg"},{"N":1,"SKU":"jam","x":"b"}],"N":0}`},
	} {
		var value order
		require.NoError(t, json.Unmarshal([]byte(c.stored), &value), name)
		known, _ := json.Marshal(value)
		c.change(&value)
		changed, _ := json.Marshal(value)
		assert.Equal(t, c.want, string(codec.KeepUnknown(reflect.TypeOf(value), []byte(c.stored), known, changed)), name)
	}
}
