package gulohttp

import (
	"bytes"
	"encoding/json"
	"iter"
	"strconv"
	"strings"
)

// jsonCursor reads through a text that json.Valid has passed, and builds nothing.
// A copy of a cursor reads the same values again.
type jsonCursor struct{ rest []byte }

// peek moves to the next token, and returns its first byte.
func (c *jsonCursor) peek() byte {
	for c.rest[0] <= ' ' || c.rest[0] == ',' || c.rest[0] == ':' {
		c.rest = c.rest[1:]
	}
	return c.rest[0]
}

// next moves past one value, and returns its text.
func (c *jsonCursor) next() []byte {
	c.peek()
	start := c.rest
	for depth := 0; ; {
		length := 1
		switch c.peek() {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case '"':
			for ; c.rest[length] != '"'; length++ {
				if c.rest[length] == '\\' {
					length++
				}
			}
			length++
		default:
			for length < len(c.rest) && c.rest[length] > ' ' && strings.IndexByte(",]}", c.rest[length]) < 0 {
				length++
			}
		}
		c.rest = c.rest[length:]
		if depth == 0 {
			return start[:len(start)-len(c.rest)]
		}
	}
}

// elements enters an array, and yields each index. The loop's body must move past the element.
func (c *jsonCursor) elements() iter.Seq[int] {
	return func(yield func(int) bool) {
		c.rest = c.rest[1:]
		for i := 0; c.peek() != ']'; i++ {
			if !yield(i) {
				return
			}
		}
		c.rest = c.rest[1:]
	}
}

// members enters an object, and yields each name. The loop's body must move past the value.
func (c *jsonCursor) members() iter.Seq[string] {
	return func(yield func(string) bool) {
		c.rest = c.rest[1:]
		for c.peek() != '}' {
			if !yield(unquote(c.next())) {
				return
			}
		}
		c.rest = c.rest[1:]
	}
}

func unquote(text []byte) string {
	if bytes.IndexByte(text, '\\') < 0 {
		return string(text[1 : len(text)-1])
	}
	var unquoted string
	_ = json.Unmarshal(text, &unquoted) // the text is valid
	return unquoted
}

// decodeValue returns what json.Unmarshal would put into an interface.
func decodeValue(text []byte) any {
	switch text[0] {
	case 'n':
		return nil
	case 't', 'f':
		return text[0] == 't'
	case '"':
		return unquote(text)
	case '{', '[':
		var value any
		_ = json.Unmarshal(text, &value) // the text is valid
		return value
	default:
		number, _ := strconv.ParseFloat(string(text), 64) // infinite if out of range, which binding refuses
		return number
	}
}
