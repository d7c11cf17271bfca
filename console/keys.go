package console

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/message"
)

const maxClaims = 100

type keysPage struct {
	Key    string
	Claims []admin.Claim
	More   bool
	// Aside says why this page stands in for the overview.
	Aside string
}

type claimQuestion struct {
	Verb  string
	Claim admin.Claim
}

func (c *console) keys(r *http.Request, query url.Values) (view, error) {
	page := keysPage{Key: strings.TrimSpace(query.Get("key"))}
	if page.Key != "" {
		claims, err := c.Admin.FindKey(r.Context(), query.Get("key"), maxClaims+1)
		if err != nil {
			return view{}, err
		}
		page.Claims, page.More = claims[:min(len(claims), maxClaims)], len(claims) > maxClaims
	}
	return view{Template: "keys", Tab: "keys", Heading: "Keys", Data: page}, nil
}

// claimRoute asks on a GET, and applies the change on a POST.
func (c *console) claimRoute(verb, done string, apply func(context.Context, dedup.ID) error) route {
	return route{
		show: func(r *http.Request, query url.Values) (view, error) {
			claim, err := c.claimIn(r.Context(), query)
			return view{Template: "claim_question", Tab: "keys", Heading: "Keys", Data: claimQuestion{verb, claim}}, err
		},
		change: func(r *http.Request, query url.Values) (string, error) {
			ctx, cancel := context.WithTimeout(r.Context(), storePatience)
			defer cancel()
			r = r.WithContext(ctx)
			claim, err := c.claimIn(r.Context(), query)
			if err != nil {
				return "", err
			}
			if claim.State.String() != query.Get("state") {
				return "", message.Errorf(message.InvalidArgument, "the claim has changed since you saw it, and is now %s: look it up again", claim.State)
			}
			if query.Has("claimed") && query.Get("claimed") != strconv.FormatInt(claim.ClaimedAt.UnixMicro(), 10) {
				return "", message.Errorf(message.InvalidArgument, "the claim has changed since you saw it, and is now a retry's: look it up again")
			}
			if err := apply(r.Context(), claim.ID); err != nil {
				return "", err
			}
			c.Logger.InfoContext(r.Context(), "an operator "+done+" a claim", "operation", claim.Operation, "claim", claim.ID, "state", claim.State.String())
			return "keys?" + url.Values{"key": {claim.Key}, "done": {done}}.Encode(), nil
		},
	}
}

func (c *console) claimIn(ctx context.Context, query url.Values) (admin.Claim, error) {
	var id dedup.ID
	if err := id.UnmarshalText([]byte(query.Get("id"))); err != nil {
		return admin.Claim{}, message.Errorf(message.InvalidArgument, "%w", err)
	}
	claims, err := c.Admin.FindKey(ctx, query.Get("key"), 2*maxClaims)
	if err != nil {
		return admin.Claim{}, err
	}
	for _, claim := range claims {
		if claim.ID == id {
			return claim, nil
		}
	}
	return admin.Claim{}, fmt.Errorf("the claim was %w", admin.ErrNotFound)
}
