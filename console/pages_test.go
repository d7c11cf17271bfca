package console_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/console"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/saga"
)

type parcelOrdered struct{ ID string }

func (parcelOrdered) MessageName() string { return "parcel.ordered" }

// inTrouble starts a bus with a stuck saga, a retry that blocks a group, and a claim. All their text is the one given.
func (s site) inTrouble(text string) *bus.Bus {
	s.Helper()
	var b *bus.Bus
	shipping := saga.New[string]("shipping", saga.Start(func(p parcelOrdered) string { return p.ID },
		func(ctx context.Context, instance *saga.Instance[string], p parcelOrdered) error {
			instance.State = text
			return b.Send(ctx, sendMail{"nobody"})
		}))
	b = s.start(append(shipping.Handlers(),
		handlers.Request(func(context.Context, placeOrder) (int, error) { return 7, nil }, handlers.Dedup(dedup.Idempotent(dedup.RejectChangedPayload()))),
		handlers.Command(func(_ context.Context, mail sendMail) error {
			if mail.To == "nobody" {
				return handlers.Permanent(errors.New(text))
			}
			return errors.New(text)
		}, handlers.Queue("mail"), handlers.Retry(handlers.RetryRule{Attempts: 9, Delay: time.Hour, MaxDelay: time.Hour})))...)
	ctx := message.WithCaller(s.Context(), message.Caller{ID: text, Tenant: text})
	must(bus.Invoke[int](ctx, b, placeOrder{}, bus.Key(text)))(s)
	require.NoError(s, b.Publish(ctx, parcelOrdered{text}))
	for range 2 {
		require.NoError(s, b.Send(ctx, sendMail{text}, bus.Group(text), bus.Ticket(text)))
	}
	testbus.Eventually(s, "one has died and one waits", func() bool {
		var all durability.QueueStats
		for _, queue := range must(s.admin.Queues(ctx))(s) {
			all.Ready, all.Running, all.Scheduled, all.Dead = all.Ready+queue.Ready, all.Running+queue.Running, all.Scheduled+queue.Scheduled, all.Dead+queue.Dead
		}
		return all == durability.QueueStats{Ready: 1, Scheduled: 1, Dead: 1} && strings.Contains(s.page("/queue?name=mail"), "Run now")
	})
	return b
}

// crawl returns every page that can be reached from those given.
func (s site) crawl(targets ...string) map[string]string {
	pages := map[string]string{}
	for ; len(targets) > 0; targets = targets[1:] {
		if target := targets[0]; pages[target] == "" {
			pages[target] = s.page(target)
			targets = append(targets, linksOn(pages[target])...)
		}
	}
	return pages
}

func TestEveryPageKeepsTextAsTextAndShowsAReaderNoButtons(t *testing.T) {
	const markup = `"'><img src=x>&a=b#` + "\u202ex"
	var readOnly atomic.Bool
	s := newSite(t, func(r *http.Request) error {
		if readOnly.Load() && r.Method == http.MethodPost {
			return errors.New("read-only")
		}
		return nil
	})
	s.inTrouble(markup)
	require.NoError(t, s.admin.ResumeQueue(message.WithCaller(t.Context(), message.Caller{ID: markup}), "mail"))
	escaped := url.QueryEscape(markup)
	starts := []string{"/", "/search?q=" + escaped, "/erase?tenant=" + escaped}

	seen := map[string]bool{}
	for target, page := range s.crawl(starts...) {
		name, _, _ := strings.Cut(target[1:], "?")
		seen[name] = true
		assert.NotContains(t, page, "<img src=x", target)
		assert.NotContains(t, page, "\u202e", target)
	}
	for _, name := range strings.Fields("search queue message run cancel sagas saga abort skip letter replay discard release audit erase") {
		assert.True(t, seen[name], "no link leads to %s", name)
	}
	readOnly.Store(true)
	for target, page := range s.crawl(starts...) {
		assert.NotRegexp(t, `method="post"|href="(run|cancel|abort|skip|replay|discard|release|erase)\b`, page, target)
	}
}

func TestEachChangeIsMadeOnceSaysSoToBothClicksAndNamesItsOperator(t *testing.T) {
	s := newSite(t, anyone)
	s.handler = must(console.New(console.Options{
		Admin: s.admin, Authorize: anyone, Logger: slog.New(slog.DiscardHandler), Operator: func(*http.Request) string { return "on-call" },
	}))(t)
	s.inTrouble("x-1")
	assert.Contains(t, s.page("/search?q=%22X-1%22"), "refused as KEY_REUSED")
	assert.Regexp(t, `(?s)Stuck, and waiting for you.*x-1.*Newest first`, s.page("/sagas"))
	sagaPage := s.link(s.page("/sagas"), "saga?")

	for _, step := range []struct{ from, verb, notice string }{
		{"/queue?name=mail", "pause", "Paused the queue"},
		{"/queue?name=mail", "cancel", "Canceled the message"},
		{"/queue?name=mail", "resume", "Resumed the queue"},
		{sagaPage, "skip", "Skipped the dead letter"},
		{sagaPage, "abort", "Aborted the instance"},
		{"/erase?tenant=x-1", "erase", "Erased "},
		{"/search?q=x-1", "release", "Released the claim"},
	} {
		action := s.link(s.page(s.link(s.page(step.from), step.verb+"?")), step.verb+"?")
		for range 2 {
			assert.Contains(t, s.page("/"+s.ask(http.MethodPost, action, http.StatusSeeOther).Header().Get("Location")), step.notice)
		}
		last := must(s.admin.Audit(t.Context(), 0, 1))(t)[0]
		assert.Equal(t, "on-call "+step.verb, last.Operator+" "+last.Action)
	}
	assert.NotEqual(t, admin.SagaRunning, must(s.admin.Sagas(t.Context(), admin.SagaFilter{}, 1))(t).Instances[0].Status)
}

func TestASecondClickOnRunNowSpendsNoSecondAttempt(t *testing.T) {
	s := newSite(t, anyone)
	s.inTrouble("x-1")
	action := s.link(s.page(s.link(s.page("/queue?name=mail"), "run?")), "run?")
	s.ask(http.MethodPost, action, http.StatusSeeOther)
	retries := func() []admin.ScheduledMessage { return must(s.admin.ScheduledMessages(t.Context(), 1))(t) }
	testbus.Eventually(t, "it fails again", func() bool { return len(retries()) == 1 })
	s.ask(http.MethodPost, action, http.StatusSeeOther)
	require.Len(t, retries(), 1)
	assert.Equal(t, 2, retries()[0].Failure.Attempts)
	assert.Contains(t, s.page("/erase?tenant=x-1&caller=+"), "nothing to erase")
}

func TestTheGroupWithNoErrorIsDiscardedAlone(t *testing.T) {
	s := newSite(t, anyone)
	for i := range 2 {
		s.bury(fmt.Sprint("order ", i))
	}
	for range 3 {
		s.bury("")
	}
	question := s.page(s.link(s.page("/dead"), "discard?"))
	s.ask(http.MethodPost, s.link(question, "discard?"), http.StatusSeeOther)
	assert.Equal(t, 2, s.dead())
	assert.Contains(t, s.page("/dead"), "others like <code>order #</code>")
}

func TestAReplaySaysThatItLeftAnExpiredLetter(t *testing.T) {
	s := newSite(t, anyone)
	expired := must(message.Envelope{ExpiresAt: time.Now()}.MarshalBinary())(t)
	require.NoError(t, s.store.Enqueue(t.Context(), []durability.Entry{{Queue: "mail", Envelope: expired, Failure: &durability.Failure{}}}))
	assert.Contains(t, s.page("/"+s.ask(http.MethodPost, "/replay?id=1", http.StatusSeeOther).Header().Get("Location")), "left 1 dead letter")
	assert.Contains(t, s.page("/letter?id=1"), "It expired at")
}

func TestTheChartsShowDepthAndAge(t *testing.T) {
	s := newSite(t, anyone)
	s.bury("a")
	require.NoError(t, inspect.StoreOf(s.store).AddLevels(t.Context(), []durability.QueueStats{{Queue: "mail", Ready: 1200, OldestAge: time.Hour}, {Queue: "post", Ready: 34}}))
	assert.Regexp(t, `(?s)Depth, peak: 1,234.*Oldest age, peak: 1h`, s.page("/"))
	assert.Contains(t, s.page("/queue?name=mail"), "Depth, peak: 1,200")
}
