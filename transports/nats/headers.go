package gulonats

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// The wire format, which other builds and other languages read: add to it, and
// change nothing. Names are written as they stand here, and read in any letter case.
const (
	formatVersion = "1"

	headerVersion       = "Gulo-Version"
	headerID            = "Gulo-Id"
	headerName          = "Gulo-Name"
	headerCaller        = "Gulo-Caller"
	headerTenant        = "Gulo-Tenant"
	headerCorrelationID = "Gulo-Correlation-Id"
	headerCausationID   = "Gulo-Causation-Id"
	headerGroup         = "Gulo-Group"
	headerSentAt        = "Gulo-Sent-At"
	headerExpiresAt     = "Gulo-Expires-At"
	headerEscaped       = "Gulo-Headers" // the sender's own whose names cannot stand alone, as a URL's query
	headerContentType   = "Content-Type"
	headerKey           = dedup.DefaultHeader
	headerWolverineKey  = "deduplication-id"
	headerTraceParent   = "traceparent"
	headerTraceState    = "tracestate"

	headerTimeout  = "Gulo-Timeout-Ms" // of a request
	headerError    = "Gulo-Error"      // of a reply, as is the next
	headerReplayed = "Idempotent-Replayed"

	// A value that NATS would change travels as one RFC 2047 encoded word.
	wordStart, wordEnd = "=?utf-8?b?", "?="
)

// The reasons for which a message that arrives is refused, beside KEY_INVALID.
const (
	reasonMalformed = "MALFORMED_MESSAGE"
	reasonVersion   = "UNSUPPORTED_VERSION"
	reasonUnknown   = "UNKNOWN_MESSAGE"
)

type field[T any] struct {
	header string
	value  *T
}

func textFields(e *message.Envelope) []field[string] {
	return []field[string]{
		{headerID, &e.ID}, {headerName, &e.Name}, {headerContentType, &e.ContentType},
		{headerCaller, &e.Caller.ID}, {headerTenant, &e.Caller.Tenant},
		{headerCorrelationID, &e.CorrelationID}, {headerCausationID, &e.CausationID}, {headerGroup, &e.Group},
		{headerTraceParent, &e.TraceParent}, {headerTraceState, &e.TraceState},
	}
}

func timeFields(e *message.Envelope) []field[time.Time] {
	return []field[time.Time]{{headerSentAt, &e.SentAt}, {headerExpiresAt, &e.ExpiresAt}}
}

// encode returns the envelope as it travels.
func encode(subject string, e message.Envelope) *nats.Msg {
	header := make(nats.Header, 12+len(e.Headers))
	header.Set(headerVersion, formatVersion)
	for _, f := range textFields(&e) {
		if *f.value != "" {
			header.Set(f.header, encodeValue(*f.value))
		}
	}
	for _, f := range timeFields(&e) {
		if !f.value.IsZero() {
			header.Set(f.header, f.value.UTC().Format(time.RFC3339Nano))
		}
	}
	if e.Key != "" {
		header.Set(headerKey, encodeValue(quoteKey(e.Key)))
	}
	escaped := url.Values{}
	for name, value := range e.Headers {
		if isPlainName(name) && !isReserved(name) {
			header.Set(name, encodeValue(value))
		} else {
			escaped.Set(name, value)
		}
	}
	if len(escaped) > 0 {
		header.Set(headerEscaped, escaped.Encode())
	}
	return &nats.Msg{Subject: subject, Header: header, Data: e.Body}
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
	if decoded, err := base64.StdEncoding.DecodeString(encoded); ended && err == nil {
		return string(decoded)
	}
	return value
}

func isPlainName(name string) bool {
	return name != "" && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
}

// isReserved takes a name in lower case.
func isReserved(name string) bool {
	switch name {
	case "content-type", "idempotency-key", headerWolverineKey, headerTraceParent, headerTraceState:
		return true
	}
	return strings.HasPrefix(name, "gulo-") || strings.HasPrefix(name, "nats-")
}

// headerReader reads headers in any letter case, and remembers the first thing that is wrong with them.
type headerReader struct {
	values  map[string][]string
	problem *message.Error
	// faulty holds the headers that could not be read, for a dead letter to show.
	faulty []string
}

func readHeaders(header nats.Header) *headerReader {
	r := &headerReader{values: make(map[string][]string, len(header))}
	for _, name := range slices.Sorted(maps.Keys(header)) {
		lower := strings.ToLower(name)
		for _, value := range header[name] {
			r.values[lower] = append(r.values[lower], decodeValue(value))
		}
	}
	return r
}

func (r *headerReader) all(name string) []string { return r.values[strings.ToLower(name)] }

// one returns "" for a header that is absent, or that has two different values.
func (r *headerReader) one(name string) string {
	values := r.all(name)
	if len(values) == 0 {
		return ""
	}
	if slices.ContainsFunc(values, func(value string) bool { return value != values[0] }) {
		r.malformed(name, "was sent more than once, with different values")
		return ""
	}
	return values[0]
}

func (r *headerReader) malformed(name, why string) {
	r.refuse(refusalOf(reasonMalformed, "the header %s %s", name, why), name)
}

func (r *headerReader) refuse(problem *message.Error, names ...string) {
	r.problem, r.faulty = cmp.Or(r.problem, problem), append(r.faulty, names...)
}

func (r *headerReader) checkVersion() {
	if version := r.one(headerVersion); version != "" && version != formatVersion {
		r.refuse(refusalOf(reasonVersion, "the message has format version %q, and this build reads version %s",
			text.Storable(version, 20), formatVersion), headerVersion)
	}
}

func refusalOf(reason, format string, args ...any) *message.Error {
	return &message.Error{Code: message.InvalidArgument, Reason: reason, Text: fmt.Sprintf(format, args...)}
}

// expectation is what a listener or a responder believes of its messages.
type expectation struct {
	// messageName, if set, is the only type taken.
	messageName string
	trusted     bool
}

// envelope returns as much as can be read, even if it leaves a problem behind.
func (r *headerReader) envelope(body []byte, expected expectation) message.Envelope {
	e := message.Envelope{Body: body}
	r.checkVersion()
	for _, f := range textFields(&e) {
		if expected.trusted || (f.header != headerCaller && f.header != headerTenant) {
			*f.value = r.one(f.header)
		}
	}
	if err := text.CheckName(e.ID); e.ID != "" && err != nil {
		r.malformed(headerID, err.Error())
		e.ID = ""
	}
	if e.Name = cmp.Or(e.Name, expected.messageName); expected.messageName != "" && e.Name != expected.messageName {
		r.refuse(refusalOf(reasonUnknown, "the message is a %q, and only %s is taken here", text.Storable(e.Name, text.MaxName), expected.messageName))
	}
	for _, f := range timeFields(&e) {
		*f.value = r.time(f.header)
	}
	var err error
	if e.Key, err = dedup.ParseKey(slices.Concat(r.all(headerKey), r.all(headerWolverineKey))); err != nil {
		r.refuse(message.Public(err), headerKey, headerWolverineKey)
	}
	e.Headers = r.sendersOwn()
	return e
}

func (r *headerReader) time(name string) time.Time {
	value := r.one(name)
	if value == "" {
		return time.Time{}
	}
	at, err := time.Parse(time.RFC3339, value)
	if at = at.UTC(); err != nil || at.Year() < 1 || at.Year() > 9999 {
		r.malformed(name, "is not an RFC 3339 time")
		return time.Time{}
	}
	return at
}

// sendersOwn comes last, since it also keeps the headers that could not be read.
func (r *headerReader) sendersOwn() map[string]string {
	escaped, err := url.ParseQuery(r.one(headerEscaped))
	if err != nil {
		r.malformed(headerEscaped, "is not encoded as a URL's query")
	}
	var own map[string]string
	add := func(name string, values []string) {
		if own == nil {
			own = map[string]string{}
		}
		own[strings.ToLower(name)] = strings.Join(slices.Compact(slices.Clone(values)), ", ")
	}
	for name, values := range r.values {
		if !isReserved(name) {
			add(name, values)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(escaped)) {
		add(name, escaped[name])
	}
	for _, name := range r.faulty {
		if values := r.all(name); len(values) > 0 {
			add("unreadable-"+name, values)
		}
	}
	return own
}
