package broker

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// The reasons for which a message that arrives is refused, beside KEY_INVALID.
const (
	reasonMalformed = "MALFORMED_MESSAGE"
	reasonVersion   = "UNSUPPORTED_VERSION"
	reasonUnknown   = "UNKNOWN_MESSAGE"
)

// HeaderReader reads headers in any letter case, and remembers the first thing that is wrong with them.
type HeaderReader struct {
	values  map[string][]string
	problem *message.Error
	// faulty holds the headers that could not be read, for a dead letter to show.
	faulty []string
}

// ReadHeaders begins to read a message's headers, which may be nil.
func ReadHeaders(header Header) *HeaderReader {
	r := &HeaderReader{values: make(map[string][]string, len(header))}
	names := slices.AppendSeq(make([]string, 0, len(header)), maps.Keys(header))
	slices.Sort(names)
	decoded := make([]string, 0, len(header))
	for _, name := range names {
		lower, first := lowered(name), len(decoded)
		decoded = append(decoded, r.values[lower]...)
		for _, value := range header[name] {
			decoded = append(decoded, decodeValue(value))
		}
		r.values[lower] = slices.Clip(decoded[first:])
	}
	return r
}

// inLowerCase spares every message the lowering of the names that are read from each.
var inLowerCase = func() map[string]string {
	names := []string{HeaderVersion, headerEscaped, headerKey, headerSentAt, headerExpiresAt}
	for _, f := range textFields(&message.Envelope{}) {
		names = append(names, f.header)
	}
	table := map[string]string{}
	for _, name := range names {
		table[name] = strings.ToLower(name)
	}
	return table
}()

func lowered(name string) string {
	if lower, known := inLowerCase[name]; known {
		return lower
	}
	return strings.ToLower(name)
}

func (r *HeaderReader) all(name string) []string { return r.values[lowered(name)] }

// One returns "" for a header that is absent, or that has two different values.
func (r *HeaderReader) One(name string) string {
	values := r.all(name)
	if len(values) == 0 {
		return ""
	}
	if slices.ContainsFunc(values, func(value string) bool { return value != values[0] }) {
		r.Malformed(name, "was sent more than once, with different values")
		return ""
	}
	return values[0]
}

// Default gives an absent header a value that the broker carries elsewhere, unless that is empty.
func (r *HeaderReader) Default(name, value string) {
	if value != "" && len(r.all(name)) == 0 {
		r.values[strings.ToLower(name)] = []string{value}
	}
}

// Unreadable notes a problem with the message as a whole.
func (r *HeaderReader) Unreadable(why string) { r.refuse(refusalOf(reasonMalformed, "%s", why)) }

// Problem returns the first thing that was wrong with the headers read so far, or nil.
func (r *HeaderReader) Problem() *message.Error { return r.problem }

// HasIdentity reports whether the headers name a caller or a tenant.
func (r *HeaderReader) HasIdentity() bool {
	return len(r.all(headerCaller))+len(r.all(headerTenant)) > 0
}

// Malformed notes a problem with a header. why completes "the header X".
func (r *HeaderReader) Malformed(name, why string) {
	r.refuse(refusalOf(reasonMalformed, "the header %s %s", name, why), name)
}

func (r *HeaderReader) refuse(problem *message.Error, names ...string) {
	r.problem, r.faulty = cmp.Or(r.problem, problem), append(r.faulty, names...)
}

// CheckVersion notes a problem if the message is in a format that this build cannot read.
func (r *HeaderReader) CheckVersion() {
	if version := r.One(HeaderVersion); version != "" && version != FormatVersion {
		r.refuse(refusalOf(reasonVersion, "the message has format version %q, and this build reads version %s",
			text.Storable(version, 20), FormatVersion), HeaderVersion)
	}
}

func refusalOf(reason, format string, args ...any) *message.Error {
	return &message.Error{Code: message.InvalidArgument, Reason: reason, Text: fmt.Sprintf(format, args...)}
}

// Expectation is what a listener or a responder believes of its messages.
type Expectation struct {
	// Name, if set, is the only type taken.
	Name string
	// Trusted believes the caller and tenant in the headers. Otherwise they are dropped.
	Trusted bool
	// ContentType, if set, is that of every message that has no version header, whatever it says itself.
	ContentType string
}

// Envelope returns as much as can be read, even if it leaves a [HeaderReader.Problem] behind.
func (r *HeaderReader) Envelope(body []byte, expected Expectation) message.Envelope {
	e := message.Envelope{Body: body}
	r.CheckVersion()
	for _, f := range textFields(&e) {
		if expected.Trusted || (f.header != headerCaller && f.header != headerTenant) {
			*f.value = r.One(f.header)
		}
	}
	if expected.ContentType != "" && len(r.all(HeaderVersion)) == 0 {
		e.ContentType = expected.ContentType
	}
	e.Baggage = strings.Join(r.all(headerBaggage), ",") // W3C lets it span several headers
	err := text.CheckName(e.ID)
	if e.ID != "" && err != nil {
		r.Malformed(HeaderID, err.Error())
		e.ID = ""
	}
	e.Name = cmp.Or(e.Name, expected.Name)
	if expected.Name != "" && e.Name != expected.Name {
		r.refuse(refusalOf(reasonUnknown, "the message is a %q, and only %s is taken here", text.Storable(e.Name, text.MaxName), expected.Name))
	}
	for _, f := range timeFields(&e) {
		*f.value = r.time(f.header)
	}
	e.Key, err = dedup.ParseKey(slices.Concat(r.all(headerKey), r.all(headerWolverineKey)))
	if err != nil {
		r.refuse(message.Public(err), headerKey, headerWolverineKey)
	}
	e.Headers = r.sendersOwn()
	return e
}

func (r *HeaderReader) time(name string) time.Time {
	value := r.One(name)
	if value == "" {
		return time.Time{}
	}
	at, err := time.Parse(time.RFC3339, value)
	at = at.UTC()
	if err != nil || !isStorable(at) {
		r.Malformed(name, "is not an RFC 3339 time")
		return time.Time{}
	}
	return at
}

func isStorable(at time.Time) bool { return at.Year() >= 1 && at.Year() <= 9999 }

// sendersOwn comes last, since it also keeps the headers that could not be read.
func (r *HeaderReader) sendersOwn() map[string]string {
	escaped, err := url.ParseQuery(r.One(headerEscaped))
	if err != nil {
		r.Malformed(headerEscaped, "is not encoded as a URL's query")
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
