package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/display"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// Claim is one caller's use of a key for one operation.
type Claim struct {
	ID dedup.ID
	dedup.Label
	State dedup.State
	// Failure is the error that repeats get, if the state is dedup.StateFailed.
	Failure *message.Error
	// BoundToPayload says that a request with this key and another payload is refused as KEY_REUSED.
	BoundToPayload bool
	// ClaimedAt is when the present owner took the claim.
	ClaimedAt time.Time
	// SettledAt is zero until the claim is settled.
	SettledAt time.Time
	// ExpiresAt is the end of the lease while the claim is running or lapsed, and of the window otherwise.
	ExpiresAt time.Time
}

// Resolvable reports whether nobody knows if the request took effect, so that [Admin.ResolveClaim] applies.
func (c Claim) Resolvable() bool {
	return c.State == dedup.StateUnknown || c.State == dedup.StateLapsed
}

// Explain says in plain words whether the request ran, and what a retry gets.
func (c Claim) Explain() string {
	switch c.State {
	case dedup.StateRunning:
		return "It is running now. A retry is refused as IN_FLIGHT."
	case dedup.StateReplied:
		return "It ran and succeeded. A retry gets the stored reply."
	case dedup.StateDone:
		return "It ran and succeeded. A retry is refused as DUPLICATE, or as REPLY_UNAVAILABLE under an idempotent policy."
	case dedup.StateFailed:
		return "It failed after it had an effect. A retry gets the same error."
	case dedup.StateUnknown:
		return "It started, and may or may not have had its effect. A retry is refused as OUTCOME_UNKNOWN."
	case dedup.StateLapsed:
		return "It started, and its owner went silent. A retry runs it again."
	case dedup.StateExpired:
		return "Its window has ended. A retry runs as a new request."
	default:
		return "This build does not know its state."
	}
}

// ExplainPayload says in plain words why a retry would get KEY_REUSED. It is empty unless [Claim.BoundToPayload] is set.
func (c Claim) ExplainPayload() string {
	if !c.BoundToPayload {
		return ""
	}
	return "Since " + display.Time(c.ClaimedAt) + " the key has been bound to the payload that it first came with. " +
		"A request with another payload is refused as KEY_REUSED, and does not run."
}

// asLabel spells a tenant or a caller as a claim keeps it.
func asLabel(name string) string { return text.Storable(name, text.MaxLabel) }

// FindKey returns up to limit claims made with the key that a client sent, by
// any caller and for any operation, newest first. The key may be quoted, as in a
// header. A request has no claim if it never came, failed, or was swept after its window.
func (a *Admin) FindKey(ctx context.Context, key string, limit int) ([]Claim, error) {
	spellings, err := spellingsOf(key)
	if err != nil {
		return nil, err
	}
	if err := checkLimit(limit); err != nil {
		return nil, err
	}
	if err := a.needClaims(ctx); err != nil {
		return nil, err
	}
	var claims []Claim
	for _, spelling := range spellings {
		found, err := a.claims.FindClaims(ctx, spelling, limit)
		if err != nil {
			return nil, fmt.Errorf("find the key: %w", err)
		}
		for _, info := range found {
			claims = append(claims, claimOf(info))
		}
	}
	slices.SortStableFunc(claims, func(x, y Claim) int { return y.ClaimedAt.Compare(x.ClaimedAt) })
	return claims[:min(len(claims), limit)], nil
}

// spellingsOf returns both readings of a quoted key: a header drops the
// quotation marks, but in a key from a message they count.
func spellingsOf(key string) ([]string, error) {
	key = strings.Trim(key, " \t\r\n")
	if err := text.CheckName(key); err != nil {
		return nil, message.Errorf(message.InvalidArgument, "the key %w", err)
	}
	unquoted, err := dedup.ParseKey([]string{key})
	if err == nil && unquoted != key && unquoted != "" {
		return []string{key, unquoted}, nil
	}
	return []string{key}, nil
}

func claimOf(info dedup.ClaimInfo) Claim {
	claim := Claim{
		ID: info.ID, Label: info.Label, State: info.State,
		BoundToPayload: info.BoundToPayload && info.State != dedup.StateLapsed && info.State != dedup.StateExpired,
		ClaimedAt:      info.ClaimedAt, SettledAt: info.SettledAt, ExpiresAt: info.ExpiresAt,
	}
	if info.State == dedup.StateFailed && (json.Unmarshal(info.Failure, &claim.Failure) != nil || claim.Failure == nil) {
		claim.Failure = &message.Error{Code: message.Unknown, Text: "the stored error cannot be read"}
	}
	return claim
}
