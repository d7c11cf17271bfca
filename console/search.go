package console

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/gulobus/gulo/admin"
)

const maxFindings = 50

type searchPage struct {
	Text string
	admin.Findings
	// Aside says why this page stands in for the overview.
	Aside string
}

func (c *console) search(r *http.Request, query url.Values) (_ view, err error) {
	page := searchPage{Text: strings.TrimSpace(query.Get("q"))}
	if page.Text != "" {
		page.Findings, err = c.Admin.Search(r.Context(), page.Text, maxFindings)
	}
	return view{Template: "search", Tab: "none", Heading: "Search", Search: page.Text, Data: page}, err
}
