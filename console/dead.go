package console

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/display"
	"github.com/gulobus/gulo/message"
)

const (
	maxGroups   = 20
	lettersPage = 25
	// maxLinkedError keeps an address, once escaped, well within the 8 KiB that proxies allow.
	maxLinkedError = 200
)

// filter travels in the address, for changes too: a form's body would rewrite an error's line breaks.
type filter durability.DeadFilter

func (f *filter) texts() map[string]*string {
	return map[string]*string{
		"queue": &f.Queue, "name": &f.Name, "handler": &f.Handler, "reason": &f.Reason,
		"error": &f.Error, "contains": &f.ErrorContains, "cause": &f.Cause,
	}
}

func filterIn(query url.Values) (f filter, err error) {
	for name, field := range f.texts() {
		*field = query.Get(name)
	}
	for _, text := range query["id"] {
		id, err := parseID(text)
		if err != nil {
			return f, err
		}
		f.IDs = append(f.IDs, id)
	}
	if query.Has("before") {
		f.BeforeID, err = parseID(query.Get("before"))
	}
	return f, err
}

func parseID(text string) (int64, error) {
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil || id <= 0 {
		return 0, message.Errorf(message.InvalidArgument, "%q is not an id", text)
	}
	return id, nil
}

// Link returns the address of a page with this filter.
func (f filter) Link(page string) string {
	query := url.Values{}
	for name, field := range f.texts() {
		if *field != "" {
			query.Set(name, *field)
		}
	}
	for _, id := range f.IDs {
		query.Add("id", strconv.FormatInt(id, 10))
	}
	if f.BeforeID != 0 {
		query.Set("before", strconv.FormatInt(f.BeforeID, 10))
	}
	return strings.TrimSuffix(page+"?"+query.Encode(), "?")
}

// Narrowed reports whether the filter leaves any dead letter out.
func (f filter) Narrowed() bool { return f.Link("") != "" }

type deadPage struct {
	// Filter covers every page. Older is the address of the next one, if any.
	Filter     filter
	Groups     []group
	MoreGroups bool
	Letters    []admin.DeadLetter
	Older      string
}

type group struct{ admin.DeadCause }

// Filter selects the group's letters. Cause would do alone, but the rest spares the store most of its reading.
func (g group) Filter() filter {
	shared := slices.MaxFunc(strings.Split(g.Pattern, "#"), func(x, y string) int { return len(x) - len(y) })
	shared = strings.ToValidUTF8(shared[:min(len(shared), maxLinkedError)], "")
	return filter{Queue: g.Queue, Name: g.Name, Handler: g.Handler, Reason: g.Reason, ErrorContains: shared, Cause: g.ID}
}

func (c *console) dead(r *http.Request, query url.Values) (view, error) {
	f, err := filterIn(query)
	if err != nil {
		return view{}, err
	}
	letters, err := c.Admin.DeadLetters(r.Context(), durability.DeadFilter(f), lettersPage)
	if err != nil {
		return view{}, err
	}
	page := deadPage{Filter: f, Letters: letters.Letters}
	page.Filter.BeforeID = 0
	if f.BeforeID == 0 && len(page.Letters) > 0 {
		groups, err := c.Admin.DeadCauses(r.Context(), durability.DeadFilter(f), maxGroups+1)
		if err != nil {
			return view{}, err
		}
		page.MoreGroups = len(groups) > maxGroups
		for _, g := range groups[:min(len(groups), maxGroups)] {
			page.Groups = append(page.Groups, group{g})
		}
	}
	f.BeforeID = letters.NextBeforeID
	if f.BeforeID != 0 {
		page.Older = f.Link("dead")
	}
	return view{Template: "dead", Tab: "dead", Heading: "Dead letters", Data: page, Live: true}, nil
}

func (c *console) letter(r *http.Request, query url.Values) (view, error) {
	id, err := parseID(query.Get("id"))
	if err != nil {
		return view{}, err
	}
	var page letterPage
	page.DeadLetter, err = c.Admin.DeadLetter(r.Context(), id)
	if err != nil {
		return view{}, err
	}
	// The letter is worth showing though the claims' store is away.
	ctx, cancel := context.WithTimeout(r.Context(), storePatience/2)
	defer cancel()
	page.DeadStory, err = c.Admin.ExplainDead(ctx, page.DeadLetter)
	if err != nil {
		page.Obstacle = "Its key and history cannot be read: " + err.Error()
	}
	return view{Template: "letter", Tab: "dead", Heading: fmt.Sprint("Dead letter ", id), Data: page}, nil
}

type letterPage struct {
	admin.DeadLetter
	admin.DeadStory
}

type deadQuestion struct {
	Verb    string
	Filter  filter
	Count   int
	AtLeast bool
}

// deadRoute counts and asks on a GET, and applies the change on a POST.
func (c *console) deadRoute(verb, done string, apply func(context.Context, durability.DeadFilter, func(int)) (int, error)) route {
	return route{
		show: func(r *http.Request, query url.Values) (view, error) {
			f, err := filterIn(query)
			if err != nil {
				return view{}, err
			}
			selected, err := c.Admin.SelectDead(r.Context(), durability.DeadFilter(f))
			question := deadQuestion{verb, filter(selected.Filter), selected.Count, selected.AtLeast}
			return view{Template: "dead_question", Tab: "dead", Heading: "Dead letters", Data: question}, err
		},
		change: func(r *http.Request, query url.Values) (string, error) {
			f, err := filterIn(query)
			if err != nil {
				return "", err
			}
			if f.IDs == nil && f.BeforeID == 0 {
				return "", message.Errorf(message.InvalidArgument, "the request does not say which dead letters to %s", verb)
			}
			n, err := c.counted(r, func(int) (int, error) {
				n, err := apply(r.Context(), durability.DeadFilter(f), func(int) { renewPatience(r) })
				if n > 0 {
					c.logChange(r, done+" dead letters", "count", n, "queue", f.Queue, "reason", f.Reason, "ids", f.IDs)
				}
				return n, err
			})
			if err != nil {
				return "", fmt.Errorf("stopped after %s: %w", display.Plural(n, "dead letter"), err)
			}
			location := fmt.Sprintf("dead?done=%s&count=%d", done, n)
			left, _ := c.Admin.SelectDead(r.Context(), durability.DeadFilter(f)) // the change stands, whether or not this is known
			if left.Count > 0 {
				location += fmt.Sprint("&left=", left.Count)
			}
			return location, nil
		},
	}
}
