package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// listedMessages bounds each list of a [SagaDetail].
const listedMessages = 100

// ErrNoSagas means that the store cannot keep sagas, or not until it is migrated.
var ErrNoSagas = errors.New("there are no sagas here")

// SagaRef names one instance of a saga. Tenant is empty in a service that has none.
type SagaRef struct {
	Saga   string `json:"saga"`
	Tenant string `json:"tenant,omitempty"`
	ID     string `json:"id"`
}

// SagaStatus is how far an instance has come.
type SagaStatus string

const (
	// SagaUnstarted stands for an instance whose start has not committed, though a message for it has come.
	SagaUnstarted = SagaStatus(sagas.Unstarted)
	// SagaRunning has started and not ended.
	SagaRunning = SagaStatus(sagas.Running)
	// SagaFinished has ended in success.
	SagaFinished = SagaStatus(sagas.Finished)
	// SagaUndoing was aborted, and not all of its undos are done.
	SagaUndoing = SagaStatus(sagas.Undoing)
	// SagaAborted is fully undone.
	SagaAborted = SagaStatus(sagas.Aborted)
)

// SagaFilter selects the instances that match all of its set fields. The zero filter selects all.
type SagaFilter struct {
	Saga, Tenant, ID string
	Status           SagaStatus
	Stuck            bool
	// BeforeID is a page's NextBeforeID, for the page after it.
	BeforeID int64
}

// SagaInstance is one run of a saga, as a list shows it.
type SagaInstance struct {
	SagaRef
	Status SagaStatus `json:"status"`
	// Stuck says that it has a [SagaTrouble].
	Stuck     bool      `json:"stuck"`
	CreatedAt time.Time `json:"created_at"`
	ChangedAt time.Time `json:"changed_at"`
}

// SagaPage is one page of instances, newest first. NextBeforeID is 0 on the last.
type SagaPage struct {
	Instances    []SagaInstance `json:"instances"`
	NextBeforeID int64          `json:"next_before_id,omitempty"`
}

// SagaDetail is an instance with its state, what it waits for, and its history. Lists of messages end after 100.
type SagaDetail struct {
	SagaInstance
	// Reason is why it was aborted.
	Reason string `json:"reason,omitempty"`
	// Erased says that [Admin.Erase] has taken its state and earlier history.
	Erased bool `json:"erased,omitempty"`
	// State is its JSON. Stored bytes that are no JSON come as a string.
	State json.RawMessage `json:"state,omitempty"`
	// Commands were sent and have not been handled. Parked came before its start.
	Timers   []SagaMessage `json:"timers"`
	Commands []SagaMessage `json:"commands"`
	Parked   []SagaMessage `json:"parked"`
	// Undos names those that have not been sent, in the order in which they would be.
	Undos    []string      `json:"undos"`
	Troubles []SagaTrouble `json:"troubles"`
	// History is oldest first. An instance keeps about its last 100 events.
	History []SagaEvent `json:"history"`
}

// SagaMessage is a message that an instance waits for.
type SagaMessage struct {
	Name      string `json:"name"`
	MessageID string `json:"message_id"`
	// DueAt is when it is due, or when it expires if it is parked. It is zero once that has passed.
	DueAt time.Time `json:"due_at,omitzero"`
	// Attempts and Error are those of its last failure.
	Attempts int    `json:"attempts,omitempty"`
	Error    string `json:"error,omitempty"`
}

// SagaTrouble is a dead letter that keeps an instance stuck.
type SagaTrouble struct {
	SagaMessage
	// LetterID is its ID. Discarded says that it is gone, so that it can only be skipped.
	LetterID  int64  `json:"letter_id"`
	Discarded bool   `json:"discarded,omitempty"`
	Handler   string `json:"handler"`
	Reason    string `json:"reason"`
}

// SagaEvent is one line of an instance's history.
type SagaEvent struct {
	At time.Time `json:"at"`
	// Kind is such as "started", "timer" or "undo". docs/sagas.md lists them.
	Kind string `json:"kind"`
	// Message and MessageID name the message that it is about, if any.
	Message   string `json:"message,omitempty"`
	MessageID string `json:"message_id,omitempty"`
	// Sent names the commands that a step sent.
	Sent    []string `json:"sent,omitempty"`
	Detail  string   `json:"detail,omitempty"`
	TraceID string   `json:"trace_id,omitempty"`
}

func (a *Admin) sagaStore(ctx context.Context) (sagas.Store, error) {
	if err := a.needEnvelopes(ctx); err != nil {
		return nil, err
	}
	store := sagas.StoreOf(a.store)
	if store == nil {
		return nil, fmt.Errorf("%w: %w", ErrNoSagas, sagas.ErrNoKeeper)
	}
	err := store.Ready(ctx)
	if errors.Is(err, durability.ErrNeedsMigration) {
		err = fmt.Errorf("%w: %w", ErrNoSagas, err)
	}
	return store, err
}

// Sagas returns a page of up to limit instances that match.
func (a *Admin) Sagas(ctx context.Context, filter SagaFilter, limit int) (SagaPage, error) {
	if err := checkLimit(limit); err != nil {
		return SagaPage{}, err
	}
	if filter.Status != "" && !slices.Contains(sagas.Statuses, sagas.Status(filter.Status)) {
		return SagaPage{}, message.Errorf(message.InvalidArgument, "no instance has the status %q: use one of %q", filter.Status, sagas.Statuses)
	}
	store, err := a.sagaStore(ctx)
	if err != nil {
		return SagaPage{}, err
	}
	found, err := store.List(ctx, sagas.Filter{
		Identity: sagas.Identity{Saga: text.Storable(filter.Saga, math.MaxInt), Tenant: filter.Tenant, ID: filter.ID},
		Status:   sagas.Status(filter.Status), Stuck: filter.Stuck, BeforeNumber: filter.BeforeID,
	}, min(limit, math.MaxInt32-1)+1)
	if err != nil {
		return SagaPage{}, fmt.Errorf("list sagas: %w", err)
	}
	var page SagaPage
	if len(found) > limit {
		found, page.NextBeforeID = found[:limit], found[limit-1].Number
	}
	page.Instances = each(found, sagaInstanceOf)
	return page, nil
}

// StuckSagas returns how many instances of each saga are stuck. It leaves out a saga that has none.
func (a *Admin) StuckSagas(ctx context.Context) (map[string]int, error) {
	store, err := a.sagaStore(ctx)
	if err != nil {
		return nil, err
	}
	counts, err := store.CountStuck(ctx)
	if err != nil {
		return nil, fmt.Errorf("count stuck sagas: %w", err)
	}
	return counts, nil
}

// Saga returns one instance, or fails with [ErrNotFound].
func (a *Admin) Saga(ctx context.Context, ref SagaRef) (SagaDetail, error) {
	store, err := a.sagaStore(ctx)
	if err != nil {
		return SagaDetail{}, err
	}
	instance := sagas.Identity(ref)
	stored, found, err := store.Read(ctx, instance.Key())
	if err == nil && !found {
		return SagaDetail{}, sagaNotFound(ref)
	}
	var record sagas.Record
	if err == nil {
		record, err = sagas.ReadRecord(stored.Record)
	}
	var pending sagas.Pending
	if err == nil {
		pending, err = store.Pending(ctx, instance.Key(), listedMessages)
	}
	if err != nil {
		return SagaDetail{}, fmt.Errorf("read %s: %w", instance, err)
	}

	detail := SagaDetail{
		SagaInstance: sagaInstanceOf(stored.Summary), Reason: record.Reason, Erased: record.Erased, State: stored.State,
		Timers: sagaMessagesOf(pending.Timers), Commands: sagaMessagesOf(pending.Commands), Parked: sagaMessagesOf(pending.Parked),
		Undos:    each(record.Undos, func(undo sagas.Undo) string { return undo.Name }),
		Troubles: each(pending.Troubles, sagaTroubleOf),
		History:  each(sagas.ReadHistory(stored.History), func(event sagas.Event) SagaEvent { return SagaEvent(event) }),
	}
	detail.Stuck = len(detail.Troubles) > 0
	slices.Reverse(detail.Undos)
	if len(stored.State) > 0 && !json.Valid(stored.State) {
		detail.State, _ = json.Marshal(string(stored.State)) // a string always encodes
	}
	return detail, nil
}

func sagaNotFound(ref SagaRef) error {
	return fmt.Errorf("%s was %w", sagas.Identity(ref), ErrNotFound)
}

func sagaInstanceOf(s sagas.Summary) SagaInstance {
	return SagaInstance{SagaRef: SagaRef(s.Identity), Status: SagaStatus(s.Status), Stuck: s.Stuck, CreatedAt: s.CreatedAt, ChangedAt: s.ChangedAt}
}

func sagaMessagesOf(items []sagas.Item) []SagaMessage {
	slices.SortStableFunc(items, sagas.ByDue)
	return each(items, sagaMessageOf)
}

func sagaMessageOf(item sagas.Item) SagaMessage {
	m := SagaMessage{Name: item.Name, MessageID: item.MessageID, Attempts: item.Attempts, Error: item.Error}
	if item.DueIn > 0 {
		m.DueAt = time.Now().Add(item.DueIn).Round(time.Millisecond)
	}
	return m
}

func sagaTroubleOf(item sagas.Item) SagaTrouble {
	return SagaTrouble{SagaMessage: sagaMessageOf(item), LetterID: item.Letter, Discarded: item.Discarded, Handler: item.Handler, Reason: item.Reason}
}

// each converts a list. The result is never nil, so that JSON shows [] for none.
func each[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}
