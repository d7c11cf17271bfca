package message

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// A stored envelope is a version byte followed by length-delimited fields in
// protobuf's wire format, which keeps any bytes whole where JSON would not.
// The field numbers are stored data: add to them, and never reuse one.
const (
	formatVersion = 1

	fieldBody      = 20
	fieldHeader    = 21 // repeated: the name's length, the name, the value
	fieldSentAt    = 22 // RFC 3339 in UTC, as is the next
	fieldExpiresAt = 23
)

// textFields lists the fields that are plain strings. Each one's number is its index plus one.
func (e *Envelope) textFields() [12]*string {
	return [...]*string{
		&e.ID, &e.Name, &e.ContentType, &e.Key, &e.Caller.ID, &e.Caller.Tenant,
		&e.CorrelationID, &e.CausationID, &e.Group, &e.TraceParent, &e.TraceState, &e.Baggage,
	}
}

// MarshalBinary returns the form in which stores keep the envelope. It fails
// only for a time outside the years 0 to 9999.
func (e Envelope) MarshalBinary() ([]byte, error) {
	data := append(make([]byte, 0, 256+len(e.Body)), formatVersion)
	add := func(number protowire.Number, value []byte) {
		if len(value) > 0 {
			data = protowire.AppendBytes(protowire.AppendTag(data, number, protowire.BytesType), value)
		}
	}
	for i, field := range e.textFields() {
		add(protowire.Number(i+1), []byte(*field))
	}
	add(fieldBody, e.Body)
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		add(fieldHeader, append(protowire.AppendString(nil, name), e.Headers[name]...))
	}
	for i, at := range [...]time.Time{e.SentAt, e.ExpiresAt} {
		if at.IsZero() {
			continue
		}
		stamp, err := at.UTC().MarshalText()
		if err != nil {
			return nil, fmt.Errorf("encode envelope: %w", err)
		}
		add(protowire.Number(fieldSentAt+i), stamp)
	}
	return data, nil
}

// UnmarshalBinary reads what MarshalBinary wrote, in this or any earlier release.
// It skips fields that a later release added, and fails on damaged data or an unknown format.
func (e *Envelope) UnmarshalBinary(data []byte) error {
	if len(data) == 0 {
		return errors.New("decode envelope: it is empty")
	}
	if data[0] != formatVersion {
		return fmt.Errorf("decode envelope: its format is version %d, and this build reads version %d", data[0], formatVersion)
	}
	*e = Envelope{}
	for data = data[1:]; len(data) > 0; {
		number, kind, n := protowire.ConsumeTag(data)
		if n < 0 || kind != protowire.BytesType {
			return errors.New("decode envelope: a field's tag is malformed")
		}
		value, m := protowire.ConsumeBytes(data[n:])
		if m < 0 {
			return fmt.Errorf("decode envelope: field %d: %w", number, protowire.ParseError(m))
		}
		err := e.setField(number, value)
		if err != nil {
			return fmt.Errorf("decode envelope: field %d: %w", number, err)
		}
		data = data[n+m:]
	}
	return nil
}

// setField skips numbers that it does not know, which a later release may have written.
func (e *Envelope) setField(number protowire.Number, value []byte) error {
	switch texts := e.textFields(); {
	case int(number) <= len(texts):
		*texts[number-1] = string(value)
	case number == fieldBody:
		e.Body = bytes.Clone(value)
	case number == fieldHeader:
		name, n := protowire.ConsumeString(value)
		if n < 0 {
			return protowire.ParseError(n)
		}
		if e.Headers == nil {
			e.Headers = map[string]string{}
		}
		e.Headers[name] = string(value[n:])
	case number == fieldSentAt:
		return e.SentAt.UnmarshalText(value)
	case number == fieldExpiresAt:
		return e.ExpiresAt.UnmarshalText(value)
	}
	return nil
}
