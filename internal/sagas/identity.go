// Package sagas is what package saga, the bus, the stores and package admin share
// about sagas: how an instance is named and stored, and what may happen to it.
package sagas

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/gulobus/gulo/internal/text"
)

// All in this file is stored data.

// Identity names an instance.
type Identity struct{ Saga, Tenant, ID string }

// Key is an [Identity] as a store indexes it. Its first bytes depend on the ID
// alone, so that an operator can look an ID up in every saga and tenant.
type Key [16]byte

const idPrefixBytes = 4

// Key returns the instance's key.
func (i Identity) Key() Key {
	var whole []byte
	for _, part := range [...]string{i.Saga, i.Tenant, i.ID} {
		whole = append(binary.AppendUvarint(whole, uint64(len(part))), part...)
	}
	key, _ := KeysOf(i.ID)
	sum := sha256.Sum256(whole)
	copy(key[idPrefixBytes:], sum[:])
	return key
}

// String returns the key in hexadecimal, which PostgreSQL also reads as a uuid.
func (k Key) String() string { return hex.EncodeToString(k[:]) }

// KeysOf returns the lowest and the highest key that an instance with this ID can have.
func KeysOf(id string) (lowest, highest Key) {
	sum := sha256.Sum256([]byte(id))
	copy(lowest[:idPrefixBytes], sum[:])
	highest = lowest
	for i := idPrefixBytes; i < len(highest); i++ {
		highest[i] = 0xff
	}
	return lowest, highest
}

// CheckID refuses an ID that is blank, too long or not printable. Its error reads on from "the id".
func CheckID(id string) error {
	if strings.TrimSpace(id) == "" {
		return errors.New("is blank")
	}
	return text.CheckName(id)
}

func (i Identity) String() string { return fmt.Sprintf("saga %s, instance %q", i.Saga, i.ID) }

// Link says what a stored message is to an instance. The message's ticket holds
// both, and every build carries a ticket into a dead letter and back. So the store
// knows what an instance waits for, even if the worker has never heard of sagas.
type Link string

// The links.
const (
	// LinkCommand is a command or an undo that the instance sent.
	LinkCommand Link = "command"
	LinkTimer   Link = "timer"
	// LinkStep is a message for one of its steps. It gets this link when it dies.
	LinkStep Link = "step"
	// LinkTakeover is a dead letter's copy, for an OnDead step.
	LinkTakeover Link = "takeover"
	// LinkReview asks the saga to look at what the instance waits for.
	LinkReview Link = "review"
)

const ticketPrefix = "gulo.saga:"

// Ticket returns the ticket of the instance's messages that have this link.
func (k Key) Ticket(link Link) string { return k.Group() + ":" + string(link) }

// Group returns the group that keeps the instance's parked messages in order, once they are released.
func (k Key) Group() string { return ticketPrefix + k.String() }

// ParseTicket undoes [Key.Ticket], and reports false for a ticket of the user's own.
func ParseTicket(ticket string) (key Key, link Link, ok bool) {
	rest, ok := strings.CutPrefix(ticket, ticketPrefix)
	digits, name, _ := strings.Cut(rest, ":")
	if !ok || len(digits) != hex.EncodedLen(len(key)) {
		return key, "", false
	}
	_, err := hex.Decode(key[:], []byte(digits))
	return key, Link(name), err == nil
}

// ReviewName is the name of a review. It has no body, so that a store's trigger can make one.
const ReviewName = "gulo.saga.review"

// These end the subscriber's name in the operations of timers and of OnDead steps.
const (
	TimerSuffix    = "#timer"
	TakeoverSuffix = "#takeover"
)

// TimerOperation returns the name of a saga's Timer step for a message.
func TimerOperation(saga, messageName string) string { return messageName + "/" + saga + TimerSuffix }

// TakeoverOperation returns the name of a saga's OnDead step for a message.
func TakeoverOperation(saga, messageName string) string {
	return messageName + "/" + saga + TakeoverSuffix
}

// Status is how far an instance has come.
type Status string

// The statuses. Package saga documents them.
const (
	Unstarted Status = "unstarted"
	Running   Status = "running"
	Finished  Status = "finished"
	Undoing   Status = "undoing"
	Aborted   Status = "aborted"
)

// Statuses lists them all.
var Statuses = []Status{Unstarted, Running, Finished, Undoing, Aborted}

// Ended reports whether Finish or Abort was called.
func (s Status) Ended() bool { return s != Unstarted && s != Running }
