// Package durability configures what Gulo stores, defines the store that keeps
// it, and sweeps away what is no longer needed.
//
// Most programs need only [Options], and a store from package postgres, sqlite or
// redis. One without a bus uses a [Deduplicator]. The interfaces are for those who
// write or wrap a store: begin at [Store].
package durability

import (
	"errors"
	"fmt"
	"time"

	"github.com/gulobus/gulo/internal/setting"
)

// Options turns deduplication on, and sets how long Gulo keeps things and waits
// for its store. Give it to a bus as bus.Options.Durability, or to [NewDeduplicator].
// The zero value has deduplication off, and every default below. A negative field fails start-up.
type Options struct {
	// EnableMessageDeduplication turns claims on. While it is off, no claims
	// table is made or swept, and any policy fails start-up. Turning it on later
	// migrates the store by itself.
	EnableMessageDeduplication bool

	// DeduplicationWindow is how long a Deduplicated policy refuses a finished
	// key, unless the policy has a window of its own. Choose longer than clients
	// retry: after it, the same key runs again. The default is 24 hours.
	DeduplicationWindow time.Duration

	// Lease is how long a claim or a queued message stays with an owner that has
	// stopped renewing it, and so how long a crash delays a retry. Choose longer
	// than the store or the process ever stalls, or live work is canceled and taken
	// over. The default is 30 seconds, and the least is 10 milliseconds.
	Lease time.Duration

	// SweepInterval is the pause between sweeps. Sweeps only free space: a key
	// expires on time without them. The default is 5 minutes.
	SweepInterval time.Duration

	// InboxRetention is how long a message received from a broker is remembered,
	// so that its redelivery is dropped. One that comes later is handled again,
	// unless its handler's policy refuses it. The default is 24 hours.
	InboxRetention time.Duration

	// DeadLetterRetention is how long a dead letter is kept before a sweep deletes
	// it for good. One that keeps a saga stuck is spared. By default all are kept.
	DeadLetterRetention time.Duration

	// StoreTimeout is how long a call waits for the store before it is answered
	// STORE_UNAVAILABLE. The default is 5 seconds.
	StoreTimeout time.Duration

	// TransactionWait is how long a handler waits for a connection, or for
	// SQLite's one writer, when it asks for its transaction. After that the call
	// is answered STORE_UNAVAILABLE. The default is 30 seconds.
	TransactionWait time.Duration

	// HandlerGrace is how long queued messages wait for a handler that no instance
	// has, as during a deploy or after a rollback. Then they become dead letters,
	// which can be replayed. Choose longer than a service is ever meant to be
	// down, and the same on every instance. The default is 5 minutes.
	HandlerGrace time.Duration

	// MaxWaitingCalls is how many calls may wait for the store at once. Any more
	// are answered STORE_UNAVAILABLE at once. The default is 8,192.
	MaxWaitingCalls int

	// MaxReplyBytes is the largest reply that is stored. The first caller gets a
	// larger one whole, and repeats get REPLY_UNAVAILABLE. The default is 1 MiB.
	MaxReplyBytes int
}

// Validate returns every problem with the options, joined. Starting a bus or a Deduplicator calls it.
func (o Options) Validate() error {
	var problems []error
	for _, field := range []struct {
		name  string
		value int64
	}{
		{"DeduplicationWindow", int64(o.DeduplicationWindow)},
		{"SweepInterval", int64(o.SweepInterval)},
		{"InboxRetention", int64(o.InboxRetention)},
		{"DeadLetterRetention", int64(o.DeadLetterRetention)},
		{"StoreTimeout", int64(o.StoreTimeout)},
		{"TransactionWait", int64(o.TransactionWait)},
		{"HandlerGrace", int64(o.HandlerGrace)},
		{"MaxWaitingCalls", int64(o.MaxWaitingCalls)},
		{"MaxReplyBytes", int64(o.MaxReplyBytes)},
	} {
		if field.value < 0 {
			problems = append(problems, fmt.Errorf("option Durability.%s is negative: make it positive, or zero for the default", field.name))
		}
	}
	if o.Lease != 0 && o.Lease < setting.MinLease {
		problems = append(problems, fmt.Errorf("option Durability.Lease is %s: make it at least %s, or zero for the default", o.Lease, setting.MinLease))
	}
	return errors.Join(problems...)
}
