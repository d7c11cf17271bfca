package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/display"
	"github.com/gulobus/gulo/internal/text"
)

// historyShown bounds what is read of a message's history.
const historyShown = 100

// DeadStory is what the stores know of a dead letter beside the letter itself.
type DeadStory struct {
	// Key is its deduplication key, also where the handler's policy took that from the body.
	Key string
	// Claims are the key's, in the letter's tenant.
	Claims []Claim
	// Replays are its earlier deaths in the last 30 days, newest first.
	Replays []Replay
	// Obstacle says in plain words why a replay would not run it. It is empty if nothing is known to be in the way.
	Obstacle string
}

// Replay is a death of a message that an operator replayed.
type Replay struct {
	durability.Failure
	DiedAt, ReplayedAt time.Time
}

// ExplainDead tells a letter's story. It leaves out what the stores do not keep, and fails if one does not answer.
func (a *Admin) ExplainDead(ctx context.Context, letter DeadLetter) (story DeadStory, err error) {
	story.Key = letter.Envelope.Key
	err = a.addHistory(ctx, letter, &story)
	if err != nil && !errors.Is(err, ErrUnsupported) {
		return DeadStory{}, fmt.Errorf("read the history of dead letter %d: %w", letter.ID, err)
	}
	if text.CheckName(story.Key) == nil {
		story.Claims, err = a.FindKey(ctx, story.Key, listedMessages)
		if err != nil && !errors.Is(err, ErrNoClaims) {
			return DeadStory{}, err
		}
		story.Claims = slices.DeleteFunc(story.Claims, func(c Claim) bool { return c.Tenant != asLabel(letter.Envelope.Caller.Tenant) })
	}
	story.Obstacle = obstacleTo(letter, story.Claims)
	return story, nil
}

func (a *Admin) addHistory(ctx context.Context, letter DeadLetter, story *DeadStory) error {
	err := a.needRecords(ctx)
	if err != nil {
		return err
	}
	history, err := a.inspection.History(ctx, letter.storedID, letter.Handler, historyShown)
	noted := false
	for _, past := range history {
		switch {
		case past.Key == "":
			story.Replays = append(story.Replays, Replay{Failure: past.Failure, DiedAt: past.DiedAt, ReplayedAt: past.At})
		case !noted:
			story.Key, noted = past.Key, true
		}
	}
	return err
}

func obstacleTo(letter DeadLetter, claims []Claim) string {
	if letter.Expired() {
		return "It expired at " + display.Time(letter.Envelope.ExpiresAt) + ", so a replay leaves it here. Send it anew, or discard it."
	}
	for _, claim := range claims {
		own := claim.Operation == letter.Handler && claim.Caller == asLabel(letter.Envelope.Caller.ID)
		switch {
		case own && (claim.State == dedup.StateDone || claim.State == dedup.StateReplied):
			return "Its key has succeeded since, so a replay of the same request is dropped as a repeat."
		case claim.State != dedup.StateFailed && claim.State != dedup.StateUnknown:
		case own:
			return fmt.Sprintf("Its key is held by a claim that is %s, so a replay would die again without running. To run it, release the claim first.", claim.State)
		default:
			return fmt.Sprintf("Its key has a claim of %s that is %s. If a replay meets that claim, it dies again.", claim.Operation, claim.State)
		}
	}
	return ""
}
