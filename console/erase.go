package console

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/display"
)

// erasePatience is longer than a page's, since an erasure reads every row.
const erasePatience = time.Minute

type erasePage struct {
	admin.Erasure
	// Found is nil until someone has been named.
	Found *admin.Erased
}

// erasureIn trims nothing, since a blank caller must not become every caller.
func erasureIn(query url.Values) admin.Erasure {
	return admin.Erasure{Tenant: query.Get("tenant"), Caller: query.Get("caller")}
}

// runErasure first sees that the stores answer within the usual time.
func (c *console) runErasure(r *http.Request, erasure admin.Erasure) (admin.Erased, error) {
	_, err := c.Admin.Migrations(r.Context())
	if err != nil {
		return admin.Erased{}, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), erasePatience)
	defer cancel()
	erased, err := c.Admin.Erase(ctx, erasure)
	if ctx.Err() != nil && err != nil {
		err = fmt.Errorf("gulo erase has no time limit, and this page has: %w", err)
	}
	return erased, err
}

func (c *console) askToErase(r *http.Request, query url.Values) (view, error) {
	page := erasePage{Erasure: erasureIn(query)}
	if page.Erasure != (admin.Erasure{}) {
		page.DryRun = true
		found, err := c.runErasure(r, page.Erasure)
		if err != nil {
			return view{}, err
		}
		page.Found = &found
	}
	return view{Template: "erase", Tab: "audit", Heading: "Erase data", Data: page}, nil
}

func (c *console) erase(r *http.Request, query url.Values) (string, error) {
	erasure := erasureIn(query)
	n, err := c.counted(r, func(int) (int, error) {
		erased, err := c.runErasure(r, erasure)
		if erased.Total() > 0 {
			c.logChange(r, "erased data", "tenant", erasure.Tenant, "caller", erasure.Caller, "count", erased.Total())
		}
		return erased.Total(), err
	})
	if err != nil {
		return "", fmt.Errorf("stopped after %s: %w", display.Plural(n, "item"), err)
	}
	return "erase?" + url.Values{"tenant": {erasure.Tenant}, "caller": {erasure.Caller}, "done": {"erased"}, "count": {fmt.Sprint(n)}}.Encode(), nil
}
