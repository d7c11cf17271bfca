package console

import (
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/durability"
)

const (
	// lateAfter is the age at which a waiting message is highlighted.
	lateAfter = time.Minute
	// maxScheduled is how many delayed messages are listed.
	maxScheduled = 100
)

type overviewPage struct {
	Total  queueRow
	Queues []queueRow
	Day    bool
	Trends trends
	// Stuck counts the stuck instances of each saga.
	Stuck map[string]int
}

type queueRow struct {
	durability.QueueStats
	Chart *chart
}

func (q queueRow) Late() bool { return q.OldestAge >= lateAfter }

func (c *console) overview(r *http.Request, query url.Values) (view, error) {
	queues, err := c.Admin.Queues(r.Context())
	if errors.Is(err, admin.ErrNoEnvelopes) {
		return view{Template: "search", Heading: "Overview", Data: searchPage{Aside: err.Error()}}, nil
	}
	if err != nil {
		return view{}, err
	}
	page, span := overviewPage{Day: query.Get("span") == "day"}, time.Hour
	if page.Day {
		span = 24 * time.Hour
	}
	activity, err := c.Admin.Activity(r.Context(), span)
	if err == nil {
		page.Trends, err = c.readTrends(r.Context(), "", span)
	}
	if err == nil {
		page.Stuck, err = c.Admin.StuckSagas(r.Context())
	}
	if err != nil && !errors.Is(err, admin.ErrNoSagas) {
		return view{}, err
	}

	now, total, charts := time.Now(), &page.Total, map[string]*chart{}
	total.Chart = newChart(now, span)
	for _, queue := range queues {
		charts[queue.Queue] = newChart(now, span)
		page.Queues = append(page.Queues, queueRow{queue, charts[queue.Queue]})
		total.Ready += queue.Ready
		total.Running += queue.Running
		total.Scheduled += queue.Scheduled
		total.Dead += queue.Dead
		total.OldestAge = max(total.OldestAge, queue.OldestAge)
	}
	for _, minute := range activity {
		total.Chart.add(minute)
		if own := charts[minute.Queue]; own != nil {
			own.add(minute)
		}
	}
	return view{Template: "overview", Heading: "Overview", Data: page, Live: true}, nil
}

type schedulesPage struct {
	Schedules []admin.Schedule
	Messages  []admin.ScheduledMessage
	More      bool
}

func (c *console) schedules(r *http.Request, _ url.Values) (view, error) {
	schedules, err := c.Admin.Schedules(r.Context())
	if err != nil {
		return view{}, err
	}
	messages, err := c.Admin.ScheduledMessages(r.Context(), maxScheduled+1)
	page := schedulesPage{schedules, messages[:min(len(messages), maxScheduled)], len(messages) > maxScheduled}
	return view{Template: "schedules", Tab: "schedules", Heading: "Schedules", Data: page, Live: true}, err
}

func (c *console) manifest(r *http.Request, _ url.Values) (view, error) {
	served, err := c.Admin.Manifest(r.Context())
	return view{Template: "manifest", Tab: "manifest", Heading: "Manifest", Data: served}, err
}
