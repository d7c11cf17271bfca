package fingerprint

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// json encodes a JSON text. It walks the text itself because decoding into Go
// values would merge what a handler can tell apart: repeated members, and
// strings that are not valid Unicode.
func (e *encoder) json(text []byte) error {
	if !json.Valid(text) {
		return json.Unmarshal(text, new(json.RawMessage)) // says what is wrong
	}
	_, err := e.jsonValue(skipSeparators(text))
	return err
}

// skipSeparators may drop commas and colons because the text is known to be valid.
func skipSeparators(text []byte) []byte {
	for len(text) > 0 && (text[0] <= ' ' || text[0] == ',' || text[0] == ':') {
		text = text[1:]
	}
	return text
}

// jsonValue encodes the value that text starts with, and returns the text from
// the next token on.
func (e *encoder) jsonValue(text []byte) (rest []byte, err error) {
	switch text[0] {
	case '{':
		rest, err = e.jsonObject(text)
	case '[':
		rest, err = e.jsonArray(text)
	case '"':
		rest = e.jsonString(text)
	case 'n':
		e.tag(tagNull)
		rest = text[len("null"):]
	case 't':
		e.tag(tagTrue)
		rest = text[len("true"):]
	case 'f':
		e.tag(tagFalse)
		rest = text[len("false"):]
	default:
		rest = bytes.TrimLeft(text, "0123456789+-.eE")
		e.number(text[:len(text)-len(rest)])
	}
	return skipSeparators(rest), err
}

func (e *encoder) jsonObject(text []byte) (rest []byte, err error) {
	err = e.enter()
	if err != nil {
		return nil, err
	}
	defer e.leave()
	object, first := e.openObject(), len(e.members)
	for rest = skipSeparators(text[1:]); rest[0] != '}'; {
		start := len(e.buf)
		rest = skipSeparators(e.jsonString(rest))
		keyEnd := len(e.buf)
		rest, err = e.jsonValue(rest)
		if err != nil {
			return nil, err
		}
		e.members = append(e.members, member{start: start, keyEnd: keyEnd, end: len(e.buf)})
	}
	e.sortMembers(first)
	e.closeObject(object)
	return rest[1:], nil
}

func (e *encoder) jsonArray(text []byte) (rest []byte, err error) {
	err = e.enter()
	if err != nil {
		return nil, err
	}
	defer e.leave()
	e.tag('[')
	for rest = skipSeparators(text[1:]); rest[0] != ']'; {
		rest, err = e.jsonValue(rest)
		if err != nil {
			return nil, err
		}
	}
	e.tag(']')
	return rest[1:], nil
}

func (e *encoder) jsonString(text []byte) (rest []byte) {
	content := e.scratch[:0]
	for rest = text[1:]; rest[0] != '"'; {
		switch {
		case rest[0] != '\\':
			content, rest = append(content, rest[0]), rest[1:]
		case rest[1] == 'u':
			content, rest = appendUnicodeEscape(content, rest)
		default:
			const escapes, meanings = `"\/bfnrt`, "\"\\/\b\f\n\r\t"
			content, rest = append(content, meanings[strings.IndexByte(escapes, rest[1])]), rest[2:]
		}
	}
	e.buf, e.scratch = appendSized(e.buf, tagString, content), content
	return rest[1:]
}

func appendUnicodeEscape(content, text []byte) (extended, rest []byte) {
	const width = len(`\u0000`)
	r, rest := codeUnit(text), text[width:]
	if !utf16.IsSurrogate(r) {
		return utf8.AppendRune(content, r), rest
	}
	if bytes.HasPrefix(rest, []byte(`\u`)) {
		if pair := utf16.DecodeRune(r, codeUnit(rest)); pair != utf8.RuneError {
			return utf8.AppendRune(content, pair), rest[width:]
		}
	}
	// Half a pair keeps its identity, behind a byte that UTF-8 never uses.
	return append(content, 0xff, byte(r>>8), byte(r)), rest
}

func codeUnit(escape []byte) rune {
	var unit [2]byte
	_, _ = hex.Decode(unit[:], escape[2:6]) // the text is valid
	return rune(unit[0])<<8 | rune(unit[1])
}
