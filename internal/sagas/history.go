package sagas

import (
	"bytes"
	"encoding/json"
	"time"
)

// Event is one line of an instance's history. Its JSON form is stored data.
type Event struct {
	At   time.Time `json:"at"`
	Kind string    `json:"kind"`
	// Message and MessageID name the message that it is about, if any.
	Message   string `json:"message,omitempty"`
	MessageID string `json:"message_id,omitempty"`
	// Sent names the commands that a step sent.
	Sent    []string `json:"sent,omitempty"`
	Detail  string   `json:"detail,omitempty"`
	TraceID string   `json:"trace_id,omitempty"`
}

// The kinds of event, which docs/sagas.md lists.
const (
	EventParked   = "parked"
	EventStarted  = "started"
	EventHandled  = "handled"
	EventTimer    = "timer"
	EventLate     = "late"
	EventIgnored  = "ignored"
	EventDead     = "dead"
	EventTakeover = "takeover"
	EventSkipped  = "skipped"
	EventFinished = "finished"
	EventAborted  = "aborted"
	EventUndo     = "undo"
	EventUndone   = "undone"
)

// ReadHistory returns the events, oldest first. It passes over the first line if the store has cut that.
func ReadHistory(history []byte) (events []Event) {
	for line := range bytes.Lines(history) {
		var event Event
		err := json.Unmarshal(line, &event)
		if err == nil {
			events = append(events, event)
		}
	}
	return events
}
