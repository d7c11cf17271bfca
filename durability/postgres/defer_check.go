package postgres

import (
	"errors"
	"fmt"
	"math"
	"strings"
)

var errUnclosed = errors.New("it has a quotation or a comment that is not closed")

// checkDataChange returns the number of parameters of a single statement that
// changes rows, and refuses all else. It catches mistakes, and is no barrier: a
// function or a trigger can still do anything.
func checkDataChange(sql string) (parameters int, err error) {
	if strings.Contains(sql, "\x00") {
		return 0, errors.New("its text has a NUL byte")
	}
	var first string
	var changes, ended bool
	for rest := sql; rest != ""; {
		length, blank := nextToken(rest)
		if length < 0 {
			return 0, errUnclosed
		}
		token := rest[:length]
		rest = rest[length:]
		switch {
		case blank:
		case token == ";":
			ended = first != ""
		case ended:
			return 0, errors.New("it holds several commands: defer each by itself")
		case first == "":
			first, changes = token, changesRows(token)
		case token[0] == '$' && length > 1 && isDigit(token[1]):
			parameters = max(parameters, parameterNumber(token))
		case !changes && strings.EqualFold(first, "WITH"):
			changes = changesRows(token)
		}
	}
	if !changes {
		return 0, fmt.Errorf("it begins with %.20q, and is no INSERT, UPDATE, DELETE or MERGE: "+
			"calls share the transaction of deferred statements, so run any other through postgres.Tx", first)
	}
	return parameters, nil
}

func changesRows(word string) bool {
	return strings.EqualFold(word, "INSERT") || strings.EqualFold(word, "UPDATE") || strings.EqualFold(word, "DELETE") || strings.EqualFold(word, "MERGE")
}

func parameterNumber(token string) (n int) {
	for _, digit := range token[1:] {
		n = min(10*n+int(digit-'0'), math.MaxInt32/10-1)
	}
	return n
}

// nextToken returns the length of the token that text begins with, or -1 if that
// never ends. blank says that it is white space or a comment.
func nextToken(text string) (length int, blank bool) {
	switch c := text[0]; {
	case c == ' ' || ('\t' <= c && c <= '\r'):
		return 1, true
	case strings.HasPrefix(text, "--"):
		return span(text, 2, func(c byte) bool { return c != '\n' && c != '\r' }), true
	case strings.HasPrefix(text, "/*"):
		return commentLength(text), true
	case c == '\'' || c == '"':
		return quotationLength(text, 0, false), false
	case strings.HasPrefix(text, "E'") || strings.HasPrefix(text, "e'"):
		return quotationLength(text, 1, true), false
	case c == '$':
		return dollarLength(text), false
	case isLetter(c):
		return span(text, 1, func(c byte) bool { return isLetter(c) || isDigit(c) || c == '$' }), false
	}
	return 1, false
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isLetter(c byte) bool { return ('a' <= c|0x20 && c|0x20 <= 'z') || c == '_' || c >= 0x80 }

// span returns where the run of bytes that belong, starting at from, ends.
func span(text string, from int, belongs func(byte) bool) int {
	for from < len(text) && belongs(text[from]) {
		from++
	}
	return from
}

// commentLength allows for comments within comments.
func commentLength(text string) int {
	for i, depth := 0, 0; i+1 < len(text); i++ {
		switch text[i : i+2] {
		case "/*":
			depth, i = depth+1, i+1
		case "*/":
			depth, i = depth-1, i+1
		}
		if depth == 0 {
			return i + 1
		}
	}
	return -1
}

func quotationLength(text string, opening int, backslashes bool) int {
	quote := text[opening]
	for i := opening + 1; i < len(text); i++ {
		switch {
		case backslashes && text[i] == '\\', text[i] == quote && i+1 < len(text) && text[i+1] == quote:
			i++
		case text[i] == quote:
			return i + 1
		}
	}
	return -1
}

// dollarLength measures a parameter, or a string between two tags such as $body$.
func dollarLength(text string) int {
	if digits := span(text, 1, isDigit); digits > 1 {
		return digits
	}
	name := span(text, 1, func(c byte) bool { return isLetter(c) || isDigit(c) })
	if name == len(text) || text[name] != '$' {
		return 1
	}
	tag := text[:name+1]
	body := strings.Index(text[len(tag):], tag)
	if body < 0 {
		return -1
	}
	return body + 2*len(tag)
}
