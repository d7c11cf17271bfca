package fingerprint_test

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"math"
	"math/big"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/gulobus/gulo/internal/fingerprint"
)

func sumOf(t require.TestingT, v any) fingerprint.Sum {
	hash, err := fingerprint.For(reflect.TypeOf(v))
	require.NoError(t, err)
	sum, err := hash(v)
	require.NoError(t, err)
	return sum
}

func jsonSum(t require.TestingT, text string) fingerprint.Sum {
	sum, err := fingerprint.JSON([]byte(text))
	require.NoError(t, err)
	return sum
}

func digest(encoding string) fingerprint.Sum { return sha256.Sum256([]byte(encoding)) }

type order struct {
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity,omitempty"`
}

// Sums are stored with claims. If a test in this file fails, the code is wrong.
func TestValuesKeepTheirDocumentedEncoding(t *testing.T) {
	type input struct {
		ID     string `path:"id"`
		Region string `header:"X-Region"`
		Limit  int    `query:"limit,explode" default:"20"`
		Body   order
	}
	inline := strings.Repeat("x", 1016)
	large := digest("{s\x01ks\xf9\x07" + inline + "x}")

	for _, golden := range []struct {
		value    any
		encoding string
	}{
		{order{"tea", 1200}, "{s\x03skus\x03teas\x08quantity#\x0412e2}"},
		{input{ID: "7", Region: "eu", Body: order{SKU: "a"}}, "{p\x07path:ids\x017p\x0bquery:limit#\x010p\x0fheader:x-regions\x02eus\x04Body{s\x03skus\x01a}}"},
		{[]any{nil, true, false, []byte("ab"), [1]byte{7}}, "[ntfb\x02ab[#\x017]]"},
		{[]float64{0.5, -1.25, math.NaN(), math.Inf(-1)}, "[#\x045e-1#\x07-125e-2#\x03NaN#\x04-Inf]"},
		{float32(0.1), "#\x041e-1"},
		{uint64(math.MaxUint64), "#\x1418446744073709551615"},
		{map[int]string{2: "b", 1: "a"}, "{#\x011s\x01a#\x012s\x01b}"},
		{map[string]string{"k": inline}, "{s\x01ks\xf8\x07" + inline + "}"},
		{map[string]string{"k": inline + "x"}, "h" + string(large[:])},
		{time.Date(2026, 1, 2, 4, 4, 5, 5e8, time.FixedZone("", 3600)), "s\x162026-01-02T03:04:05.5Z"},
		{*big.NewInt(-30), "#\x04-3e1"},
		{uuid.Max, "s\x24ffffffff-ffff-ffff-ffff-ffffffffffff"},
		{url.URL{Path: "/a"}, "s\x02/a"},
		{json.Number("1.50"), "#\x0515e-1"},
		{json.RawMessage(`{"b":1e9999999999, "a":"\ud800"}`), "{s\x01as\x03\xff\xd8\x00s\x01b#\x0d~1e9999999999}"},
		{&durationpb.Duration{Seconds: 1, Nanos: 2}, "w\x04\x08\x01\x10\x02"},
		{[]any{&durationpb.Duration{}}, "[m\x18google.protobuf.Durationw\x00]"},
	} {
		assert.Equal(t, digest(golden.encoding), sumOf(t, golden.value), "%q", golden.encoding)
	}
}

func TestJSONKeepsItsSum(t *testing.T) {
	sum := jsonSum(t, `{"quantity": 1200, "sku": "tea"}`)
	assert.Equal(t, "e31c9e8e3e015891760b740970678d0cfd2e3402593dd7e0d0fa27a05b9c898f", hex.EncodeToString(sum[:]))
}

func TestOfPrefixesEachPartWithItsLength(t *testing.T) {
	const zeros = "\x00\x00\x00\x00\x00\x00\x00"
	assert.Equal(t, digest(zeros+"\x02ab"+zeros+"\x00"+zeros+"\x01c"), fingerprint.Of([]byte("ab"), nil, []byte("c")))
}
