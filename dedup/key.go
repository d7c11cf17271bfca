package dedup

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"reflect"
	"regexp"
	"strings"

	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// ParseKey returns the key in a header's values, or "" if there is none. A
// value may be bare or a quoted structured-field string, whose parameters are
// ignored, and may be repeated. It fails with [ErrKeyInvalid] for a malformed
// key, or two different ones.
//
// A bare value is taken whole, commas and semicolons included. [Guard.Do]
// recognizes a bare key that a proxy has joined to itself, as in "k, k".
func ParseKey(values []string) (string, error) {
	var first string
	seen := false
	for _, value := range values {
		for rest, more := strings.Trim(value, " \t"), true; more; more = rest != "" {
			var (
				key string
				err error
			)
			key, rest, err = nextKey(rest)
			if err != nil {
				return "", err
			}
			if seen && key != first {
				return "", invalidKey("was sent more than once, with different values")
			}
			first, seen = key, true
		}
	}
	return first, nil
}

// afterQuoted matches what may follow a quoted key: RFC 9651's parameters, and then the end or a comma.
var afterQuoted = regexp.MustCompile(`^(?:; *[a-z*][a-z0-9_.*-]*(?:=(?:%?"(?:[^"\\]|\\.)*"|[^\s;,"]+))?)*[ \t]*(?:$|,[ \t]*)`)

// nextKey reads the first key in a header's value.
func nextKey(value string) (key, rest string, err error) {
	key = value
	if strings.HasPrefix(value, `"`) {
		var wellFormed bool
		key, rest, wellFormed = unquote(value)
		if rest != "" {
			separator := afterQuoted.FindString(rest)
			rest, wellFormed = rest[len(separator):], separator != ""
		}
		if !wellFormed {
			return "", "", invalidKey("starts with a quotation mark, but is not a well-formed quoted string")
		}
	}
	key, err = cleanKey(key)
	return key, rest, err
}

// unquote reads the RFC 9651 string that begins value. Its only escapes are \" and \\.
func unquote(value string) (key, rest string, ok bool) {
	var unquoted strings.Builder
	for i := 1; i < len(value); i++ {
		switch value[i] {
		case '"':
			return unquoted.String(), value[i+1:], true
		case '\\':
			i++
			if i == len(value) || (value[i] != '"' && value[i] != '\\') {
				return "", "", false
			}
		}
		unquoted.WriteByte(value[i])
	}
	return "", "", false
}

// cleanKey returns "" for a blank key.
func cleanKey(key string) (string, error) {
	if strings.TrimSpace(key) == "" {
		return "", nil
	}
	key = strings.Trim(key, " ")
	err := text.CheckName(key)
	if err != nil {
		return "", invalidKey(err.Error())
	}
	return key, nil
}

func invalidKey(why string) error {
	return refuse(message.InvalidArgument, refusal.KeyInvalid, "the idempotency key "+why)
}

// messageKey returns the function that takes a key from a message of type t:
// the policy's, else the type's own, else nil.
func messageKey(policy Policy, t reflect.Type) func(message.Message) string {
	derive := policy.keyFrom
	if derive == nil {
		derive = declaredKey(t)
	}
	if derive == nil {
		return nil
	}
	unset := keyOfZero(derive, t)
	return func(msg message.Message) string {
		key := derive(msg)
		if key != unset {
			return key
		}
		return ""
	}
}

func declaredKey(t reflect.Type) func(message.Message) string {
	keyed := reflect.TypeFor[message.Keyed]()
	switch {
	case t.Implements(keyed):
		return func(msg message.Message) string { return msg.(message.Keyed).DeduplicationKey() }
	case reflect.PointerTo(t).Implements(keyed):
		return func(msg message.Message) string {
			pointer := reflect.New(t)
			pointer.Elem().Set(reflect.ValueOf(msg))
			return pointer.Interface().(message.Keyed).DeduplicationKey()
		}
	default:
		return nil
	}
}

// keyOfZero returns "" if the function cannot cope with an empty message.
func keyOfZero(derive func(message.Message) string, t reflect.Type) string {
	defer func() { _ = recover() }()
	if t.Kind() == reflect.Pointer {
		return derive(reflect.New(t.Elem()).Interface())
	}
	return derive(reflect.Zero(t).Interface())
}

// DownstreamKey returns a key for the running handler to give to another
// system, such as a payment provider. It is 64 hexadecimal digits, the same on
// every retry and takeover of the innermost claim, and different for each step.
// Without a claim it follows the queued message; with neither, nothing ties a
// retry to this call, and it is random.
func DownstreamKey(ctx context.Context, step string) string {
	var source string
	if c, ok := ctx.Value(ambient.ClaimKey{}).(*claim); ok {
		source = string(c.id[keyPrefixSize:])
	} else if handling, ok := ctx.Value(ambient.HandlingKey{}).(ambient.Handling); ok {
		source = handling.DeliveryID()
	}
	if source == "" {
		source = rand.Text()
	}
	sum := hashParts("downstream", source, step)
	return hex.EncodeToString(sum[:])
}
