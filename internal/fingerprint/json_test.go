package fingerprint_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gulobus/gulo/internal/fingerprint"
)

// spellings has a row for each value, and no two rows are the same value.
var spellings = [][]string{
	{`1`, `1.0`, `1e0`, `10E-1`, `0.01e+2`, " 1\r\n"},
	{`0`, `-0`, `0.00e7`},
	{`-1`},
	{`"1"`, `"\u0031"`},
	{`9007199254740992`}, {`9007199254740993`},
	{`123456789012345678901234567890`}, {`123456789012345678901234567891`},
	{`1e999999999`, `10e999999998`}, {`1e99999999999999999999`}, {`1e99999999999999999998`},
	{`"é😀/\n\""`, `"\u00E9\ud83d\ude00\/\u000a\u0022"`},
	{`"\ud800"`}, {`"\ud801"`}, {`"\ud800\u0041"`, `"\ud800A"`}, {`"\ufffd"`}, {"\"\xff\""},
	{`{"a":1,"b":{"c":[],"d":null}}`, "{ \"b\" : {\"d\":null,\t\"c\":[ ]}, \"\\u0061\":1 }"},
	{`{"a":1,"a":2}`}, {`{"a":2,"a":1}`}, {`{"a":2}`},
	{`[true,false]`}, {`[false,true]`}, {`[[true],false]`}, {`{}`}, {`[]`}, {`null`},
}

func TestJSONSumsFollowTheValueAndNotItsSpelling(t *testing.T) {
	seen := map[fingerprint.Sum]string{}
	for _, row := range spellings {
		sum := jsonSum(t, row[0])
		require.NotContains(t, seen, sum, "%s equals %s", row[0], seen[sum])
		seen[sum] = row[0]
		for _, text := range row[1:] {
			assert.Equal(t, sum, jsonSum(t, text), "%s and %s", row[0], text)
		}
	}
}

func TestBadJSONIsAnError(t *testing.T) {
	for text, want := range map[string]string{
		``:      "unexpected end",
		`{"a"}`: "invalid character",
		`1 2`:   "after top-level value",
		strings.Repeat("[", 1001) + strings.Repeat("]", 1001): "nested more than 1000",
	} {
		_, err := fingerprint.JSON([]byte(text))
		assert.ErrorContains(t, err, want)
	}
}

func TestNumbersAreEqualExactlyWhenTheirValuesAre(t *testing.T) {
	numbers := rapid.SliceOfN(rapid.StringMatching(`-?(0|1[01]{0,2})(\.[01]{1,3})?([eE][+-]?0?[0-3])?`), 40, 40)
	rapid.Check(t, func(t *rapid.T) {
		values, sums := map[fingerprint.Sum]string{}, map[string]fingerprint.Sum{}
		for _, text := range numbers.Draw(t, "numbers") {
			exact, _ := new(big.Rat).SetString(text)
			value, sum := exact.String(), jsonSum(t, text)
			if _, seen := values[sum]; !seen {
				require.NotContains(t, sums, value, "%s has two sums", text)
				values[sum], sums[value] = value, sum
			}
			require.Equal(t, values[sum], value, "two values have one sum")
		}
	})
}

func TestMemberOrderNeverMatters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		object := rapid.MapOfN(rapid.String(), rapid.Int64(), 0, 60).Draw(t, "object")
		var members []string
		for name, n := range object {
			quoted, err := json.Marshal(name)
			require.NoError(t, err)
			members = append(members, fmt.Sprintf("%s: %d", quoted, n))
		}
		assert.Equal(t, sumOf(t, object), jsonSum(t, "{"+strings.Join(members, ",")+"}"))
	})
}

func FuzzJSON(f *testing.F) {
	for _, row := range spellings {
		for _, text := range row {
			f.Add([]byte(text))
		}
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		sum, err := fingerprint.JSON(text)
		var indented bytes.Buffer
		if json.Indent(&indented, text, "", " ") != nil {
			require.Error(t, err)
		} else if err != nil {
			require.ErrorContains(t, err, "nested more than")
		} else {
			require.Equal(t, sum, jsonSum(t, indented.String()))
		}
	})
}
