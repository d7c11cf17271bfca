package inspect

import (
	"slices"
	"strings"
)

// Shape returns an error's text with # for each word that looks like an id, a
// number or an address. It keeps a status code, which tells causes apart.
func Shape(text string) string {
	var shape strings.Builder
	shape.Grow(len(text))
	previous := ""
	for len(text) > 0 {
		end := wordLength(text)
		if end == 0 {
			shape.WriteByte(text[0])
			text = text[1:]
			continue
		}
		word := text[:end]
		if varies(word) && !isStatus(previous, word) {
			shape.WriteByte('#')
		} else {
			shape.WriteString(word)
		}
		previous, text = word, text[end:]
	}
	return shape.String()
}

// wordLength takes punctuation for part of a word where more of the word follows, as in a UUID or in host:port.
func wordLength(text string) (length int) {
	for i := range len(text) {
		c := text[i]
		switch {
		case isDigit(c) || isUpper(c) || 'a' <= c && c <= 'z':
			length = i + 1
		case length == 0 || strings.IndexByte("-_.:@+", c) < 0:
			return length
		}
	}
	return length
}

func varies(word string) bool {
	var run, capitals int
	for i := range len(word) {
		switch c := word[i]; {
		case isDigit(c) || c == '@':
			return true
		case c == '_' || c == '-' || c == '.':
			run, capitals = 0, 0
		default:
			run++
			if isUpper(c) {
				capitals++
			}
		}
		if run >= 16 && capitals*4 >= run { // a random id that happens to have no digit
			return true
		}
	}
	return len(word) >= 8 && strings.Trim(word, "abcdef-") == ""
}

var beforeStatus = []string{"status", "statuscode", "code", "http", "smtp", "error", "returned", "responded", "response", "answered", "got", "with"}

func isStatus(previous, word string) bool {
	switch len(word) {
	case 3:
		return slices.Contains(beforeStatus, strings.ToLower(previous))
	case 5:
		return previous == "SQLSTATE"
	}
	return false
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
func isUpper(c byte) bool { return 'A' <= c && c <= 'Z' }
