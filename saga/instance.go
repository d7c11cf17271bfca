package saga

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// Instance is one run of a saga, as a step sees it. What the step does to it counts
// only if the step returns nil. It is not safe for concurrent use.
//
// To call a step as a plain function, give it an &Instance[S]{ID: id}, and then read State and [Instance.Requests].
type Instance[S any] struct {
	// ID is what the step's id function returned. Changing it has no effect.
	ID string
	// State is the zero S at the start, and afterwards what the last step left.
	State S

	status   Status
	requests Requests
}

// Status is how far an instance has come.
type Status string

const (
	// Running instances have started and not ended.
	Running = Status(sagas.Running)
	// Finished instances have had [Instance.Finish] called.
	Finished = Status(sagas.Finished)
	// Undoing instances have had [Instance.Abort] called, and not all of their undos are done.
	Undoing = Status(sagas.Undoing)
	// Aborted instances are fully undone.
	Aborted = Status(sagas.Aborted)
)

// Requests is what one step has asked of its instance, for a test to check.
type Requests struct {
	// Timers are those that were set, and Canceled the messages that were given to Cancel.
	Timers   []TimerRequest
	Canceled []message.Message
	// Undos are in the order in which they were added.
	Undos             []message.Message
	Finished, Aborted bool
	// Reason is the one given to Abort.
	Reason string

	// undoOptions go with Undos, by position.
	undoOptions [][]any
}

// TimerRequest is a timer that a step has set.
type TimerRequest struct {
	After   time.Duration
	Message message.Message
}

// Requests returns what the step has asked for so far.
func (s *Instance[S]) Requests() Requests { return s.requests }

// Status says how far the instance had come when the step began. Only [Late] and [OnDead] steps see any but Running.
func (s *Instance[S]) Status() Status { return cmp.Or(s.status, Running) }

// After sets a timer, which gives msg to its [Timer] step once that much time has passed.
// An instance has one timer for each type of message, so this replaces any that is set.
// The step fails if there is no such Timer. On an instance that has ended, it does nothing.
func (s *Instance[S]) After(wait time.Duration, msg message.Message) {
	s.dropTimer(msg)
	s.requests.Timers = append(s.requests.Timers, TimerRequest{wait, msg})
}

// Cancel withdraws the timer whose message has the type of msg, if one is set. Its step will not run, even if it is due already.
func (s *Instance[S]) Cancel(msg message.Message) {
	s.dropTimer(msg)
	s.requests.Canceled = append(s.requests.Canceled, msg)
}

func (s *Instance[S]) dropTimer(msg message.Message) {
	s.requests.Timers = slices.DeleteFunc(s.requests.Timers, func(w TimerRequest) bool { return valueType(w.Message) == valueType(msg) })
}

func valueType(msg message.Message) reflect.Type {
	t := reflect.TypeOf(msg)
	if t != nil && t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// Undo adds a command to send if the instance is aborted. Its handler must cope with
// work that never happened, since the command that it undoes may have been skipped.
//
// It is encoded when the step returns, and the step fails if it could not be sent then.
// An instance that was aborted already sends it, and one that has finished drops it.
func (s *Instance[S]) Undo(command message.Message, options ...bus.SendOption) {
	erased := make([]any, len(options))
	for i, option := range options {
		erased[i] = option
	}
	s.requests.Undos, s.requests.undoOptions = append(s.requests.Undos, command), append(s.requests.undoOptions, erased)
}

// Finish ends the instance in success. It cancels its timers and drops its undos. On an instance that has ended, it does nothing.
func (s *Instance[S]) Finish() { s.requests.Finished = true }

// Abort ends the instance in failure, and cancels its timers. Once all the commands that it
// sent have been handled, its undos are sent one at a time, newest first. reason is for operators.
//
// On an instance that has ended, it does nothing. A step that also calls Finish fails.
func (s *Instance[S]) Abort(reason string) { s.requests.Aborted, s.requests.Reason = true, reason }
