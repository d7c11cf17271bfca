package fingerprint

import (
	"bytes"
	"math"
	"strconv"
)

func (e *encoder) int(n int64) {
	var text [24]byte
	e.number(strconv.AppendInt(text[:0], n, 10))
}

func (e *encoder) uint(n uint64) {
	var text [24]byte
	e.number(strconv.AppendUint(text[:0], n, 10))
}

func (e *encoder) float(f float64, bits int) {
	var space [32]byte
	text := strconv.AppendFloat(space[:0], f, 'e', -1, bits)
	if math.IsNaN(f) || math.IsInf(f, 0) {
		e.buf = appendSized(e.buf, tagNumber, text)
		return
	}
	e.number(text)
}

// number encodes a valid JSON number. It works on the digits, so it neither
// rounds nor expands an exponent.
func (e *encoder) number(text []byte) {
	e.tag(tagNumber)
	start := len(e.buf)
	e.buf = appendDecimal(e.buf, text)
	e.prefixLength(start)
}

func appendDecimal(buf, text []byte) []byte {
	mantissa, exponent := text, int64(0)
	if i := bytes.IndexAny(text, "eE"); i >= 0 {
		var err error
		exponent, err = strconv.ParseInt(string(text[i+1:]), 10, 32)
		if err != nil {
			return append(append(buf, '~'), text...)
		}
		mantissa = text[:i]
	}
	mantissa, negative := bytes.CutPrefix(mantissa, []byte("-"))
	whole, fraction, _ := bytes.Cut(mantissa, []byte("."))

	fraction = bytes.TrimRight(fraction, "0")
	exponent -= int64(len(fraction))
	whole = bytes.TrimLeft(whole, "0")
	if len(whole) == 0 {
		fraction = bytes.TrimLeft(fraction, "0")
	}
	if len(fraction) == 0 {
		if len(whole) == 0 {
			return append(buf, '0')
		}
		digits := bytes.TrimRight(whole, "0")
		exponent += int64(len(whole) - len(digits))
		whole = digits
	}

	if negative {
		buf = append(buf, '-')
	}
	buf = append(append(buf, whole...), fraction...)
	if exponent != 0 {
		buf = strconv.AppendInt(append(buf, 'e'), exponent, 10)
	}
	return buf
}
