package admin

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// DeadLetter is a message that will not be handled unless it is replayed.
type DeadLetter struct {
	// ID grows with each dead letter. A replayed message that dies again gets a new one.
	ID int64
	// Queue, Name and Handler say where the message waited, its wire name, and whom it was for.
	Queue, Name, Handler string
	durability.Failure
	DiedAt time.Time
	// Envelope is the whole message. If it cannot be decoded, Undecodable says
	// why, and the Body holds the stored bytes.
	Envelope    message.Envelope
	Undecodable error

	// storedID is the message's ID as the store spells it.
	storedID string
}

// Expired reports whether the letter's ExpiresAt has passed, after which it is not replayed.
func (l DeadLetter) Expired() bool { return hasExpired(l.Envelope) }

func hasExpired(envelope message.Envelope) bool {
	return !envelope.ExpiresAt.IsZero() && time.Now().After(envelope.ExpiresAt)
}

// DeadPage is one page of dead letters, newest first.
type DeadPage struct {
	Letters []DeadLetter
	// NextBeforeID is the filter's BeforeID for the next page, or 0 on the last.
	NextBeforeID int64
}

// DeadSelection is the dead letters that matched a filter at one moment.
type DeadSelection struct {
	// Filter selects them, and none that died since.
	Filter durability.DeadFilter
	// Count is how many they are. With AtLeast, their errors were too varied to count them all.
	Count   int
	AtLeast bool
}

// DeadLetters returns a page of up to limit dead letters that match. Here and in
// the other methods, the zero filter selects all, and IDs that are empty but not nil select none.
func (a *Admin) DeadLetters(ctx context.Context, filter durability.DeadFilter, limit int) (DeadPage, error) {
	if err := checkLimit(limit); err != nil {
		return DeadPage{}, err
	}
	if err := a.needEnvelopes(ctx); err != nil {
		return DeadPage{}, err
	}
	asked := min(limit, math.MaxInt32-1) + 1
	filter, err := a.withoutCause(ctx, filter, asked)
	var stored []durability.DeadLetter
	if err == nil {
		stored, err = a.store.DeadLetters(ctx, filter, asked)
	}
	if err != nil {
		return DeadPage{}, fmt.Errorf("list dead letters: %w", err)
	}
	var page DeadPage
	if len(stored) > limit {
		stored, page.NextBeforeID = stored[:limit], stored[limit-1].ID
	}
	for _, letter := range stored {
		page.Letters = append(page.Letters, deadLetterOf(letter))
	}
	return page, nil
}

// DeadLetter returns one dead letter, or fails with [ErrNotFound].
func (a *Admin) DeadLetter(ctx context.Context, id int64) (DeadLetter, error) {
	page, err := a.DeadLetters(ctx, durability.DeadFilter{IDs: []int64{id}}, 1)
	if err != nil {
		return DeadLetter{}, err
	}
	if len(page.Letters) == 0 {
		return DeadLetter{}, fmt.Errorf("dead letter %d was %w", id, ErrNotFound)
	}
	return page.Letters[0], nil
}

// DeadGroups counts the dead letters that match by their whole errors, and returns up to limit
// groups, largest first. [Admin.DeadCauses] also joins errors that differ only by an id.
func (a *Admin) DeadGroups(ctx context.Context, filter durability.DeadFilter, limit int) ([]durability.DeadGroup, error) {
	if err := checkLimit(limit); err != nil {
		return nil, err
	}
	if err := a.needEnvelopes(ctx); err != nil {
		return nil, err
	}
	filter, err := a.withoutCause(ctx, filter, math.MaxInt)
	var groups []durability.DeadGroup
	if err == nil {
		groups, err = a.store.DeadGroups(ctx, filter, limit)
	}
	if err != nil {
		return nil, fmt.Errorf("group dead letters: %w", err)
	}
	return groups, nil
}

// SelectDead counts the dead letters that match now. Replaying or discarding the
// selection's filter later touches no more than an operator has agreed to.
func (a *Admin) SelectDead(ctx context.Context, filter durability.DeadFilter) (DeadSelection, error) {
	filter, err := a.untilNow(ctx, filter)
	if err != nil {
		return DeadSelection{}, err
	}
	causes, err := a.DeadCauses(ctx, filter, math.MaxInt)
	if err != nil {
		return DeadSelection{}, err
	}
	selection := DeadSelection{Filter: filter}
	for _, cause := range causes {
		selection.Count, selection.AtLeast = selection.Count+cause.Count, cause.AtLeast
	}
	return selection, nil
}

// untilNow narrows a filter to the dead letters that exist already.
func (a *Admin) untilNow(ctx context.Context, filter durability.DeadFilter) (durability.DeadFilter, error) {
	newest, err := a.DeadLetters(ctx, durability.DeadFilter{BeforeID: filter.BeforeID}, 1)
	if err != nil {
		return filter, err
	}
	filter.BeforeID = 1 // selects nothing
	if len(newest.Letters) > 0 {
		filter.BeforeID = newest.Letters[0].ID + 1
	}
	return asStored(filter), nil
}

// asStored spells a filter's texts as a store does. It also keeps an empty list
// of IDs, or a negative bound, from selecting everything.
func asStored(filter durability.DeadFilter) durability.DeadFilter {
	for _, field := range []*string{&filter.Queue, &filter.Name, &filter.Handler, &filter.Reason, &filter.Error, &filter.ErrorContains} {
		*field = text.Storable(*field, math.MaxInt)
	}
	filter.Cause = strings.ToLower(filter.Cause)
	if (filter.IDs != nil && len(filter.IDs) == 0) || filter.BeforeID < 0 {
		filter.BeforeID = 1
	}
	return filter
}

func deadLetterOf(stored durability.DeadLetter) DeadLetter {
	letter := DeadLetter{ID: stored.ID, Queue: stored.Queue, Name: stored.Name, Handler: stored.Handler, DiedAt: stored.DiedAt, storedID: stored.MessageID}
	if stored.Failure != nil {
		letter.Failure = *stored.Failure
	}
	letter.Undecodable = letter.Envelope.UnmarshalBinary(stored.Envelope)
	if letter.Undecodable != nil {
		letter.Envelope = message.Envelope{ID: stored.MessageID, Name: stored.Name, Body: stored.Envelope}
	}
	return letter
}
