package text

import (
	"slices"
	"strings"
	"unicode"
)

// Spellings returns what a person may have meant by pasted text, likeliest first: the text
// without the spaces around it, then without quotation marks, then in lower case. It leaves out any that is no valid name.
func Spellings(pasted string) []string {
	blank := func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }
	bare := strings.TrimFunc(pasted, func(r rune) bool { return blank(r) || unicode.Is(unicode.Quotation_Mark, r) || r == '`' })
	spellings := slices.Compact([]string{strings.TrimFunc(pasted, blank), bare, strings.ToLower(bare)})
	return slices.DeleteFunc(spellings, func(spelling string) bool { return CheckName(spelling) != nil })
}
