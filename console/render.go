package console

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"sync"
	"time"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/display"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
)

//go:embed assets templates
var files embed.FS

// templates has one set for readers who may change things, and one, without the buttons, for those who may not.
var templates = map[bool]func() *template.Template{
	true:  sync.OnceValue(func() *template.Template { return parseTemplates(true) }),
	false: sync.OnceValue(func() *template.Template { return parseTemplates(false) }),
}

func parseTemplates(mayChange bool) *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"mayChange": func() bool { return mayChange },
		"line":      display.Line,
		"lines":     display.Lines,
		"clip":      display.Clip,
		"body":      display.Body,
		"envelope":  display.Envelope,
		"count":     display.Count,
		"plural":    display.Plural,
		"span":      display.Span,
		"relative":  display.Relative,
		"stamp":     display.Time,
		"clock":     display.Clock,
		"sagaLink":  sagaLink,
		"window":    func(d manifest.Duration) string { return display.Span(time.Duration(d)) },
	}).ParseFS(files, "templates/*.html"))
}

// view is a page that is ready to render.
type view struct {
	// Template fills the layout, with Data. Tab is the link to mark as current.
	Template, Tab string
	Heading       string
	Data          any
	// Search fills the search box. Live makes the page refresh itself.
	Search string
	Live   bool

	Notice, Service string
	At              time.Time
}

func (c *console) render(w http.ResponseWriter, r *http.Request, status int, shown view) {
	shown.Service, shown.At = c.Title, time.Now()
	asChange := r.Clone(context.WithoutCancel(r.Context()))
	asChange.Method = http.MethodPost
	set := templates[c.Authorize(asChange) == nil]()
	var page bytes.Buffer
	if err := errors.Join(
		set.ExecuteTemplate(&page, "top", shown),
		set.ExecuteTemplate(&page, shown.Template+".html", shown.Data),
		set.ExecuteTemplate(&page, "bottom", shown),
	); err != nil {
		c.Logger.ErrorContext(r.Context(), "a console page could not be rendered", "page", shown.Template, "error", err)
		http.Error(w, "the page could not be rendered", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = page.WriteTo(w)
}

// fail shows the whole error, since only operators get this far.
func (c *console) fail(w http.ResponseWriter, r *http.Request, err error) {
	status, heading := http.StatusServiceUnavailable, "The store did not answer"
	switch {
	case errors.Is(err, admin.ErrNotFound):
		status, heading = http.StatusNotFound, "Not found"
	case errors.Is(err, admin.ErrNoEnvelopes), errors.Is(err, admin.ErrNoClaims), errors.Is(err, admin.ErrNoRegistry),
		errors.Is(err, admin.ErrNoSagas), errors.Is(err, admin.ErrUnsupported):
		status, heading = http.StatusNotFound, "Not in this store"
	case errors.Is(err, admin.ErrClaimChanged), message.Public(err).Code == message.FailedPrecondition:
		status, heading = http.StatusBadRequest, "Nothing was changed"
	case message.Public(err).Code == message.InvalidArgument:
		status, heading = http.StatusBadRequest, "That cannot be right"
	case r.Context().Err() == nil:
		c.Logger.ErrorContext(r.Context(), "a console request failed", "error", err)
	}
	c.render(w, r, status, view{Template: "problem", Tab: "none", Heading: heading, Data: err.Error()})
}
