package broker

import (
	"encoding/base64"
	"net/url"
	"strings"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/message"
)

// Header holds a message's headers as a broker carries them.
type Header map[string][]string

func (h Header) set(name, value string) { h[name] = []string{value} }

// The wire format, which other builds and other languages read: add to it, and
// change nothing. Names are written as they stand here, and read in any letter case.
const (
	FormatVersion = "1"

	HeaderVersion       = "Gulo-Version"
	HeaderID            = "Gulo-Id"
	HeaderName          = "Gulo-Name"
	HeaderContentType   = "Content-Type"
	HeaderCorrelationID = "Gulo-Correlation-Id"
	HeaderGroup         = "Gulo-Group"

	headerCaller       = "Gulo-Caller"
	headerTenant       = "Gulo-Tenant"
	headerCausationID  = "Gulo-Causation-Id"
	headerSentAt       = "Gulo-Sent-At"
	headerExpiresAt    = "Gulo-Expires-At"
	headerEscaped      = "Gulo-Headers" // the sender's own whose names cannot stand alone, as a URL's query
	headerKey          = dedup.DefaultHeader
	headerWolverineKey = "deduplication-id"
	headerTraceParent  = "traceparent"
	headerTraceState   = "tracestate"
	headerBaggage      = "baggage"

	// A value that a broker might change travels as one RFC 2047 encoded word.
	wordStart, wordEnd = "=?utf-8?b?", "?="
)

type field[T any] struct {
	header string
	value  *T
}

func textFields(e *message.Envelope) []field[string] {
	return []field[string]{
		{HeaderID, &e.ID}, {HeaderName, &e.Name}, {HeaderContentType, &e.ContentType},
		{headerCaller, &e.Caller.ID}, {headerTenant, &e.Caller.Tenant},
		{HeaderCorrelationID, &e.CorrelationID}, {headerCausationID, &e.CausationID}, {HeaderGroup, &e.Group},
		{headerTraceParent, &e.TraceParent}, {headerTraceState, &e.TraceState},
	}
}

func timeFields(e *message.Envelope) []field[time.Time] {
	return []field[time.Time]{{headerSentAt, &e.SentAt}, {headerExpiresAt, &e.ExpiresAt}}
}

// Encode returns the headers that carry all of an envelope but its body. Names
// and values are printable ASCII, and each name has one value.
func Encode(e message.Envelope) Header {
	header := make(Header, 12+len(e.Headers))
	header.set(HeaderVersion, FormatVersion)
	for _, f := range textFields(&e) {
		if *f.value != "" {
			header.set(f.header, encodeValue(*f.value))
		}
	}
	for _, f := range timeFields(&e) {
		if !f.value.IsZero() {
			header.set(f.header, f.value.UTC().Format(time.RFC3339Nano))
		}
	}
	if e.Key != "" {
		header.set(headerKey, encodeValue(quoteKey(e.Key)))
	}
	if e.Baggage != "" {
		header.set(headerBaggage, encodeValue(e.Baggage))
	}
	escaped := url.Values{}
	for name, value := range e.Headers {
		// A sender's own "baggage" stands alone, unless the envelope's has taken the name.
		if _, taken := header[name]; !taken && isPlainName(name) && !isReserved(name) {
			header.set(name, encodeValue(value))
		} else {
			escaped.Set(name, value)
		}
	}
	if len(escaped) > 0 {
		header.set(headerEscaped, escaped.Encode())
	}
	return header
}

var keyEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// quoteKey quotes a key that dedup.ParseKey would otherwise read as another.
func quoteKey(key string) string {
	if strings.HasPrefix(key, `"`) || strings.Trim(key, " \t") != key {
		return `"` + keyEscaper.Replace(key) + `"`
	}
	return key
}

func encodeValue(value string) string {
	printable := !strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' })
	if printable && strings.Trim(value, " ") == value && !strings.HasPrefix(value, "=?") {
		return value
	}
	return wordStart + base64.StdEncoding.EncodeToString([]byte(value)) + wordEnd
}

// decodeValue takes anything but a well-formed encoded word as it stands.
func decodeValue(value string) string {
	value = strings.Trim(value, " \t")
	if len(value) < len(wordStart) || !strings.EqualFold(value[:len(wordStart)], wordStart) {
		return value
	}
	encoded, ended := strings.CutSuffix(value[len(wordStart):], wordEnd)
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	if !ended || err != nil {
		return value
	}
	return string(decoded)
}

// maxPlainName is the longest name that AMQP can carry.
const maxPlainName = 255

func isPlainName(name string) bool {
	return name != "" && len(name) <= maxPlainName && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
}

// isReserved takes a name in lower case.
func isReserved(name string) bool {
	switch name {
	case "content-type", "idempotency-key", headerWolverineKey, headerTraceParent, headerTraceState:
		return true
	}
	return strings.HasPrefix(name, "gulo-") || strings.HasPrefix(name, "nats-")
}
