// Package console serves web pages for the person on call: one search for any key
// or id, queues, dead letters, sagas, schedules, instances, the manifest and the audit.
//
// The pages load nothing from elsewhere, and need their one script only to refresh
// themselves. Their links are relative, so the handler works under any prefix, stripped or not.
package console

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/message"
)

// Options configures a console. Admin and Authorize are required.
type Options struct {
	// Admin gives the console its stores.
	Admin *admin.Admin
	// Authorize decides on every request, and refuses it with an error. Whoever
	// passes sees every tenant's keys and payloads. Only a POST changes anything,
	// so refusing that method gives read-only access. To leave out the buttons, each
	// page asks once more, as if for a POST. A refusal's answer is 403, or 401
	// for message.Unauthenticated, and shows the text of a *message.Error alone.
	Authorize func(*http.Request) error
	// Operator names the person who makes a change, for the audit. It is called once Authorize has
	// passed. The default is the ID of the caller that message.WithCaller put in the request's context.
	Operator func(*http.Request) string
	// Title names the service at the top of each page. The default is none.
	Title string
	// Logger records each change and each failure, with the request's context. The default is slog.Default().
	Logger *slog.Logger
}

const contentPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

// storePatience is how long a page waits for the store.
const storePatience = 8 * time.Second

type console struct {
	Options
	origins *http.CrossOriginProtection
	routes  map[string]route
	recent  recentChanges
}

// route is one name below the prefix. change returns where the browser goes next.
type route struct {
	show   func(*http.Request, url.Values) (view, error)
	change func(*http.Request, url.Values) (location string, err error)
}

// New returns the console's handler. It refuses changes that come from another origin.
func New(options Options) (http.Handler, error) {
	var problems []error
	if options.Admin == nil {
		problems = append(problems, errors.New("console: Options.Admin is nil: make one with admin.New"))
	}
	if options.Authorize == nil {
		problems = append(problems, errors.New("console: Options.Authorize is nil: the console shows payloads and changes data, so say who may use it"))
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	options.Logger = cmp.Or(options.Logger, slog.Default())
	c := &console{Options: options, origins: http.NewCrossOriginProtection()}
	c.routes = map[string]route{
		"":          {show: c.overview},
		"search":    {show: c.search},
		"keys":      {show: c.keys},
		"release":   c.claimRoute("release", "released", (*admin.Admin).ReleaseClaims),
		"resolve":   c.claimRoute("resolve", "resolved", (*admin.Admin).ResolveClaims),
		"queue":     {show: c.queue},
		"pause":     c.pauseRoute("paused", c.Admin.PauseQueue),
		"resume":    c.pauseRoute("resumed", c.Admin.ResumeQueue),
		"message":   {show: c.messageAsking("")},
		"run":       c.messageRoute("run", "hastened", c.Admin.RunMessage),
		"cancel":    c.messageRoute("cancel", "canceled", c.Admin.CancelMessage),
		"sagas":     {show: c.sagas},
		"saga":      {show: c.sagaAsking("")},
		"abort":     {show: c.sagaAsking("abort"), change: c.abort},
		"skip":      {show: c.sagaAsking("skip"), change: c.skip},
		"audit":     {show: c.audit},
		"erase":     {show: c.askToErase, change: c.erase},
		"dead":      {show: c.dead},
		"letter":    {show: c.letter},
		"replay":    c.deadRoute("replay", "replayed", c.Admin.ReplayDead),
		"discard":   c.deadRoute("discard", "discarded", c.Admin.DiscardDead),
		"schedules": {show: c.schedules},
		"instances": {show: c.instances},
		"forget":    {show: c.askToForget, change: c.forget},
		"manifest":  {show: c.manifest},
	}
	return c, nil
}

func (c *console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	if err := c.origins.Check(r); err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	if err := c.Authorize(r); err != nil {
		refuse(w, err)
		return
	}

	_, name := path.Split(r.URL.Path)
	route, known := c.routes[name]
	unstripped, _, _ := strings.Cut(r.RequestURI, "?")
	reading := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case r.Method == http.MethodPost && route.change != nil:
		c.serveChange(w, r, route)
	case !reading:
		if header.Set("Allow", "GET, HEAD"); route.change != nil {
			header.Set("Allow", "GET, HEAD, POST")
		}
		http.Error(w, "this page does not take that method", http.StatusMethodNotAllowed)
	case name == "console.css" || name == "console.js" || name == "icon.svg":
		http.ServeFileFS(w, r, files, "assets/"+name)
	case known && (r.URL.Path != "" || strings.HasSuffix(unstripped, "/")):
		c.servePage(w, r, route)
	default:
		// This may be the prefix itself, and relative links need its final slash.
		redirect(w, "./"+path.Base(unstripped)+"/")
	}
}

func (c *console) servePage(w http.ResponseWriter, r *http.Request, route route) {
	query, err := parseQuery(r)
	if err != nil {
		c.fail(w, r, err)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), storePatience)
	defer cancel()
	shown, err := route.show(r.WithContext(ctx), query)
	if err != nil {
		c.fail(w, r, err)
		return
	}
	shown.Notice = noticeOf(query)
	c.render(w, r, http.StatusOK, shown)
}

// parseQuery is strict, since a filter that lost a part would select too much.
func parseQuery(r *http.Request) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, message.Errorf(message.InvalidArgument, "the address is malformed: %w", err)
	}
	return query, nil
}

// redirect keeps location relative, where http.Redirect would resolve it against a stripped path.
func redirect(w http.ResponseWriter, location string) {
	w.Header().Set("Location", location)
	w.WriteHeader(http.StatusSeeOther)
}

func refuse(w http.ResponseWriter, err error) {
	status, text := http.StatusForbidden, "you may not use this console"
	if coded, ok := errors.AsType[*message.Error](err); ok {
		text = coded.Text
		if coded.Code == message.Unauthenticated {
			status = http.StatusUnauthorized
		}
	}
	http.Error(w, text, status)
}
