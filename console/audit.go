package console

import (
	"net/http"
	"net/url"

	"github.com/gulobus/gulo/admin"
)

const changesPerPage = 50

type auditPage struct {
	Changes []admin.AuditRecord
	// Older is the before of the next page, or 0.
	Older int64
}

func (c *console) audit(r *http.Request, query url.Values) (_ view, err error) {
	var (
		page   auditPage
		before int64
	)
	if query.Has("before") {
		before, err = parseID(query.Get("before"))
	}
	if err == nil {
		page.Changes, err = c.Admin.Audit(r.Context(), before, changesPerPage+1)
	}
	if len(page.Changes) > changesPerPage {
		page.Changes, page.Older = page.Changes[:changesPerPage], page.Changes[changesPerPage-1].ID
	}
	return view{Template: "audit", Tab: "audit", Heading: "Audit", Data: page, Live: true}, err
}
