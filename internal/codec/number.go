package codec

import (
	"encoding/json"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"unsafe"
	"weak"
)

const (
	// A float64 keeps any number of up to safeDigits digits, unless its exponent is extreme.
	safeDigits = 15
	// integerDigits is the length of the largest 64-bit integer.
	integerDigits = 20
)

// mayHaveLongNumber is a quick test, which errs towards yes, for a number that a float64 would round.
func mayHaveLongNumber(body []byte) bool {
	digits, limit := 0, safeDigits
	for i, c := range body {
		switch {
		case '0' <= c && c <= '9':
			digits++
			if digits > limit {
				return true
			}
		case c == '.':
		case c == '-' && i > 0 && (body[i-1] == 'e' || body[i-1] == 'E'):
			digits, limit = 0, 2
		default:
			digits, limit = 0, safeDigits
		}
	}
	return false
}

// narrow returns number as a float64 if that agrees with every digit written, and otherwise as a json.Number.
func narrow(number json.Number) any {
	rounded, err := number.Float64()
	if err != nil {
		return number
	}
	digits := digitsOf(string(number))
	// The last zeros of what may be a 64-bit id are digits like any other.
	if len(digits) > integerDigits || strings.ContainsAny(string(number), ".eE") {
		digits = strings.TrimRight(digits, "0")
	}
	if digits == digitsOf(strconv.FormatFloat(rounded, 'e', len(digits)-1, 64)) || digits == digitsOf(strconv.FormatFloat(rounded, 'e', -1, 64)) {
		return rounded
	}
	return rememberUnrounded(number)
}

// digitsOf returns a number's digits from the first that is not 0, without sign, point or exponent.
func digitsOf(number string) string {
	if i := strings.IndexAny(number, "eE"); i >= 0 {
		number = number[:i]
	}
	return strings.TrimLeft(strings.Replace(number, ".", "", 1), "-0")
}

// unrounded holds the address of each live json.Number that DecodeJSON stored in place of a float64.
//
// Stored fingerprints count such a number as that float64, and a json.Number
// that the program made itself by its digits. Were either to change, a retry
// would run a second time, and nothing but the address tells the two apart.
var unrounded sync.Map // from uintptr to weak.Pointer[byte], which tells a reused address

func rememberUnrounded(number json.Number) json.Number {
	text := strings.Clone(string(number))
	start := unsafe.StringData(text)
	address, live := uintptr(unsafe.Pointer(start)), weak.Make(start)
	unrounded.Store(address, live)
	runtime.AddCleanup(start, func(address uintptr) { unrounded.CompareAndDelete(address, live) }, address)
	return json.Number(text)
}

// Rounded returns the float64 that json.Unmarshal stores where [DecodeJSON]
// stored number. It reports false for a number that came from anywhere else.
func Rounded(number json.Number) (float64, bool) {
	start := unsafe.StringData(string(number))
	live, found := unrounded.Load(uintptr(unsafe.Pointer(start)))
	if !found || live.(weak.Pointer[byte]).Value() != start {
		return 0, false
	}
	rounded, err := number.Float64()
	return rounded, err == nil
}
