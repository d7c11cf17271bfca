package console

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

const (
	// A queue's page lists a few messages of each state, or more of one.
	fewMessages  = 10
	manyMessages = 200
)

type queuePage struct {
	admin.QueueDetail
	// Only is the one state to list, if any.
	Only       admin.MessageState
	Trends     trends
	Deliveries *chart
}

func (c *console) queue(r *http.Request, query url.Values) (view, error) {
	ctx, name := r.Context(), query.Get("name")
	page, limit := queuePage{Only: admin.MessageState(query.Get("state")), Deliveries: newChart(time.Now(), time.Hour)}, fewMessages
	if page.Only != "" {
		limit = manyMessages
	}
	var err error
	page.QueueDetail, err = c.Admin.Queue(ctx, name, limit)
	if err == nil {
		page.Trends, err = c.readTrends(ctx, name, time.Hour)
	}
	if err != nil {
		return view{}, err
	}
	activity, err := c.Admin.Activity(ctx, time.Hour)
	for _, minute := range activity {
		if minute.Queue == name {
			page.Deliveries.add(minute)
		}
	}
	return view{Template: "queue", Heading: "Queue " + name, Data: page, Live: true}, err
}

// Shown returns the lists that have a place on the page.
func (p queuePage) Shown() []admin.MessageList {
	return slices.DeleteFunc(slices.Clone(p.Lists), func(list admin.MessageList) bool {
		return list.Count == 0 || (p.Only != "" && list.State != p.Only)
	})
}

func queueLink(name, done string) string {
	return "queue?" + url.Values{"name": {name}, "done": {done}}.Encode()
}

// pauseRoute does not ask first, since one click undoes it.
func (c *console) pauseRoute(done string, apply func(context.Context, string) error) route {
	return route{
		show: c.queue,
		change: func(r *http.Request, query url.Values) (string, error) {
			name := query.Get("name")
			err := apply(r.Context(), name)
			if err != nil {
				return "", err
			}
			c.logChange(r, done+" a queue", "queue", name)
			return queueLink(name, done), nil
		},
	}
}

type messagePage struct {
	admin.QueuedMessage
	Envelope message.Envelope
	// Verb is the change to confirm, if any.
	Verb string
}

// OfSaga reports whether canceling it makes a dead letter.
func (p messagePage) OfSaga() bool {
	_, _, linked := sagas.ParseTicket(p.Ticket)
	return linked
}

func (c *console) messageAsking(verb string) func(*http.Request, url.Values) (view, error) {
	return func(r *http.Request, query url.Values) (view, error) {
		id, err := parseID(query.Get("id"))
		if err != nil {
			return view{}, err
		}
		queued, envelope, err := c.Admin.Message(r.Context(), id)
		return view{Template: "message", Heading: fmt.Sprint("Queued message ", id), Data: messagePage{queued, envelope, verb}}, err
	}
}

// messageRoute asks on a GET, and applies the change on a POST.
func (c *console) messageRoute(verb, done string, apply func(context.Context, int64) error) route {
	return route{
		show: c.messageAsking(verb),
		change: func(r *http.Request, query url.Values) (string, error) {
			id, err := parseID(query.Get("id"))
			if err == nil {
				err = c.once(r, func() error { return apply(r.Context(), id) }, done+" a message", "id", id)
			}
			return queueLink(query.Get("queue"), done), err
		},
	}
}
