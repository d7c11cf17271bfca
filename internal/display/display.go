// Package display words values for operators, alike in a terminal and on a page.
package display

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Hidden reports whether r would steer a terminal or reorder the text around it, instead of being seen.
func Hidden(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// Line returns s on one line, with hidden characters and invalid UTF-8 as Go escapes.
func Line(s string) string { return escape(s, "") }

// Lines is like Line, but keeps line breaks, and turns tabs into spaces.
func Lines(s string) string { return escape(strings.ReplaceAll(s, "\t", "    "), "\n") }

func escape(s, kept string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if (r == utf8.RuneError && size == 1) || (Hidden(r) && !strings.ContainsRune(kept, r)) {
			out.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		} else {
			out.WriteString(s[:size])
		}
		s = s[size:]
	}
	return out.String()
}

// Clip cuts s to limit characters, and marks the cut.
func Clip(limit int, s string) string {
	for i := range s {
		if limit--; limit < 0 {
			return s[:i] + "…"
		}
	}
	return s
}

// maxBody is how many bytes of a body are shown.
const maxBody = 64 << 10

// Body returns the start of a message's body: JSON indented, other text as it is, and the rest as a hex dump.
func Body(body []byte) string {
	shown, rest := body, ""
	if len(body) > maxBody {
		shown, rest = body[:maxBody], fmt.Sprintf("\n… and %s more bytes", Count(len(body)-maxBody))
	}
	var indented bytes.Buffer
	switch {
	case rest == "" && shallow(body) && json.Indent(&indented, body, "", "  ") == nil:
		return Lines(indented.String())
	case utf8.Valid(body) && !bytes.ContainsFunc(body, func(r rune) bool { return r < '\t' }):
		return Lines(string(shown)) + rest
	default:
		return strings.TrimSuffix(hex.Dump(shown), "\n") + rest
	}
}

// shallow guards indenting, whose output grows with the square of the nesting.
func shallow(body []byte) bool {
	depth := 0
	for _, b := range body {
		switch b {
		case '[', '{':
			if depth++; depth > 64 {
				return false
			}
		case ']', '}':
			depth = max(depth-1, 0)
		}
	}
	return true
}

// Count returns n, which is not negative, with its thousands set apart.
func Count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", Count(n/1000), n%1000)
}

// Plural returns a count and its noun, such as "2 dead letters".
func Plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Count(n) + " " + noun
}

// Span returns a length of time in its two largest units, such as "3h 12m".
func Span(d time.Duration) string {
	if d < time.Second {
		return "<1s"
	}
	seconds := int(d / time.Second)
	pair := func(large int, largeUnit string, small int, smallUnit string) string {
		if small == 0 {
			return fmt.Sprint(large, largeUnit)
		}
		return fmt.Sprintf("%d%s %d%s", large, largeUnit, small, smallUnit)
	}
	switch {
	case d < time.Minute:
		return pair(seconds, "s", 0, "")
	case d < time.Hour:
		return pair(seconds/60, "m", seconds%60, "s")
	case d < 24*time.Hour:
		return pair(seconds/3600, "h", seconds/60%60, "m")
	default:
		return pair(seconds/86400, "d", seconds/3600%24, "h")
	}
}

// Relative returns how far t is from now, such as "5m 2s ago" or "in 3h".
func Relative(t time.Time) string {
	if d := time.Until(t); d > 0 {
		return "in " + Span(d)
	}
	return Span(time.Since(t)) + " ago"
}

// Time returns t to the second, in UTC.
func Time(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Clock returns t as the clock of its own zone shows it, with that zone's offset from UTC.
func Clock(t time.Time) string { return t.Format("Mon 2006-01-02 15:04:05 -07:00") }
