package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
)

// countedLetters bounds the time of a count that must read each error.
const countedLetters = 50_000

// DeadCause counts dead letters whose errors differ only by ids, numbers and addresses.
// To select them, set a filter's Cause to ID. Error is the text of the newest.
type DeadCause struct {
	ID string `json:"cause"`
	durability.DeadGroup
	// Pattern is their error, with # for what may differ.
	Pattern string `json:"pattern"`
	// AtLeast says that only the newest 50,000 letters were counted, so there may be more of this cause, and other causes.
	AtLeast bool `json:"at_least,omitempty"`
}

func causeOf(group durability.DeadGroup) DeadCause {
	pattern := inspect.Shape(group.Error)
	sum := sha256.Sum256([]byte(strings.Join([]string{group.Queue, group.Name, group.Handler, group.Reason, pattern}, "\x00")))
	return DeadCause{ID: hex.EncodeToString(sum[:8]), DeadGroup: group, Pattern: pattern}
}

func groupOf(letter inspect.Row) durability.DeadGroup {
	failure := cmp.Or(letter.Failure, &durability.Failure{})
	return durability.DeadGroup{
		Queue: letter.Queue, Name: letter.Name, Handler: letter.Handler, Reason: failure.Reason, Error: failure.Error, Count: 1, LastDiedAt: letter.At,
	}
}

// DeadCauses counts the dead letters that match by why they died, and returns up to limit causes, largest first.
func (a *Admin) DeadCauses(ctx context.Context, filter durability.DeadFilter, limit int) ([]DeadCause, error) {
	err := checkLimit(limit)
	if err == nil {
		err = a.needEnvelopes(ctx)
	}
	if err != nil {
		return nil, err
	}
	filter = asStored(filter)
	groups, partial, err := a.groupsToMerge(ctx, filter)
	if err != nil {
		return nil, fmt.Errorf("group dead letters: %w", err)
	}
	byID := map[string]DeadCause{}
	for _, group := range groups {
		cause := causeOf(group)
		if known, found := byID[cause.ID]; found {
			if !cause.LastDiedAt.After(known.LastDiedAt) {
				cause, known = known, cause
			}
			cause.Count += known.Count
		}
		cause.AtLeast = partial
		byID[cause.ID] = cause
	}
	causes := slices.SortedFunc(maps.Values(byID), func(x, y DeadCause) int {
		return cmp.Or(cmp.Compare(y.Count, x.Count), y.LastDiedAt.Compare(x.LastDiedAt), cmp.Compare(x.ID, y.ID))
	})
	return causes[:min(len(causes), limit)], nil
}

// groupsToMerge has the store count by whole errors only where the newest letters show that those repeat.
// Otherwise it would sort as many groups as there are letters.
func (a *Admin) groupsToMerge(ctx context.Context, filter durability.DeadFilter) (newest []durability.DeadGroup, partial bool, err error) {
	texts, asked := map[string]bool{}, false
	for page, err := range a.deadPages(ctx, filter) {
		if err != nil {
			return nil, false, err
		}
		if len(newest) >= countedLetters && len(page) > 0 {
			return newest, true, nil
		}
		if len(newest) > 10*len(texts) && !asked && filter.Cause == "" {
			all, err := a.store.DeadGroups(ctx, filter, countedLetters)
			if err != nil || len(all) < countedLetters {
				return all, false, err
			}
			asked = true
		}
		for _, letter := range page {
			group := groupOf(letter)
			newest, texts[group.Error] = append(newest, group), true
		}
	}
	return newest, false, nil
}

// deadPages is pages for a filter that may have a Cause. A page may then be empty though more follow.
func (a *Admin) deadPages(ctx context.Context, filter durability.DeadFilter) iter.Seq2[[]inspect.Row, error] {
	wanted := filter.Cause
	filter.Cause = ""
	return func(yield func([]inspect.Row, error) bool) {
		for page, err := range a.pages(ctx, inspect.Query{Place: inspect.Dead, Filter: filter}) {
			page = slices.DeleteFunc(page, func(letter inspect.Row) bool { return wanted != "" && causeOf(groupOf(letter)).ID != wanted })
			if !yield(page, err) {
				return
			}
		}
	}
}

// deadIDs returns the IDs of up to limit dead letters that match, newest first. It calls beforePage, if set, at each page after the first.
func (a *Admin) deadIDs(ctx context.Context, filter durability.DeadFilter, limit int, beforePage func()) (ids []int64, err error) {
	first := true
	for page, err := range a.deadPages(ctx, filter) {
		if err != nil {
			return nil, err
		}
		if !first && beforePage != nil {
			beforePage()
		}
		first = false
		for _, letter := range page {
			ids = append(ids, letter.ID)
		}
		if len(ids) >= limit {
			return ids[:limit], nil
		}
	}
	return ids, nil
}

// withoutCause returns a filter that a store understands, for up to limit of the letters that match.
func (a *Admin) withoutCause(ctx context.Context, filter durability.DeadFilter, limit int) (durability.DeadFilter, error) {
	filter = asStored(filter)
	if filter.Cause == "" {
		return filter, nil
	}
	ids, err := a.deadIDs(ctx, filter, limit, nil)
	return asStored(durability.DeadFilter{IDs: append([]int64{}, ids...)}), err
}
