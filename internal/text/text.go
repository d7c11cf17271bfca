// Package text checks names, and makes users' text safe to store.
package text

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxName is the longest key or name, in bytes.
const MaxName = 255

// MaxLabel is how many bytes a claim keeps of its tenant, caller and operation.
const MaxLabel = 1024

// CheckName accepts 1 to MaxName bytes of UTF-8 without control characters.
// Its error reads on from the name of the thing checked.
func CheckName(name string) error {
	switch {
	case name == "":
		return errors.New("is empty")
	case len(name) > MaxName:
		return fmt.Errorf("is %d bytes long, and the limit is %d", len(name), MaxName)
	case !utf8.ValidString(name):
		return errors.New("is not valid UTF-8")
	case strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("contains a control character")
	}
	return nil
}

// Storable cuts s to about limit bytes, and replaces what a database's text
// column would refuse: NUL and invalid UTF-8.
func Storable(s string, limit int) string {
	if len(s) > limit {
		s = strings.ToValidUTF8(s[:limit], "") + "…"
	}
	return strings.ReplaceAll(strings.ToValidUTF8(s, "\uFFFD"), "\x00", "\uFFFD")
}
