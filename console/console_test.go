package console_test

import (
	"context"
	"errors"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/console"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
)

// link returns the first address on a page that begins with start.
func (s site) link(page, start string) string {
	s.Helper()
	found := regexp.MustCompile(`(?:href|action)="(` + regexp.QuoteMeta(start) + `[^"]*)"`).FindStringSubmatch(page)
	require.NotNil(s, found, "no link to %s in %s", start, page)
	return "/" + html.UnescapeString(found[1])
}

// linksOn returns the address of each link to a page.
func linksOn(page string) (targets []string) {
	for _, link := range regexp.MustCompile(`<a [^>]*href="([^"#][^"]*)"`).FindAllStringSubmatch(page, -1) {
		targets = append(targets, "/"+strings.TrimPrefix(html.UnescapeString(link[1]), "./"))
	}
	return targets
}

// withUnknownClaim starts a bus, and leaves a claim whose outcome is unknown.
func (s site) withUnknownClaim(key string) *bus.Bus {
	s.Helper()
	b := s.start(
		handlers.Command(func(context.Context, sendMail) error { return nil }),
		handlers.Request(func(context.Context, placeOrder) (int, error) { return 0, errors.New("lost") }, handlers.Dedup(dedup.Deduplicated(dedup.AtMostOnce()))),
	)
	_, err := bus.Invoke[int](message.WithCaller(s.Context(), message.Caller{ID: key, Tenant: key}), b, placeOrder{}, bus.Key(key))
	require.ErrorContains(s, err, "lost")
	return b
}

func TestAConsoleCannotBeBuiltWithoutAuthorization(t *testing.T) {
	handler, err := console.New(console.Options{Admin: newSite(t, anyone).admin})
	assert.ErrorContains(t, err, "Options.Authorize")
	assert.Nil(t, handler)
}

func TestEveryRequestIsAuthorized(t *testing.T) {
	s := newSite(t, func(r *http.Request) error {
		if r.Header.Get("X-User") == "" {
			return message.Errorf(message.Unauthenticated, "sign in")
		}
		return errors.New("the directory at ldap-7 says no")
	})
	s.bury("refused")
	for _, name := range []string{"", "keys", "release", "resolve", "dead", "letter", "replay", "discard", "schedules", "manifest", "instances", "forget", "console.css", "other",
		"search", "queue", "pause", "resume", "message", "run", "cancel", "sagas", "saga", "abort", "skip", "audit", "erase", "console.js"} {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			assert.Equal(t, "sign in\n", s.ask(method, "/"+name+"?id=1", http.StatusUnauthorized).Body.String())
			assert.NotContains(t, s.ask(method, "/"+name+"?id=1", http.StatusForbidden, "X-User", "bob").Body.String(), "ldap")
		}
	}
	assert.Equal(t, 1, s.dead())
}

func TestOnlyAPostFromTheConsoleChangesAnything(t *testing.T) {
	s := newSite(t, anyone)
	s.bury("refused")
	s.ask(http.MethodPost, "/discard?id=1", http.StatusForbidden, "Sec-Fetch-Site", "cross-site")
	s.ask(http.MethodPost, "/discard?id=1", http.StatusForbidden, "Sec-Fetch-Site", "same-site")
	s.ask(http.MethodPost, "/discard?id=1", http.StatusForbidden, "Origin", "https://other.example")
	s.ask(http.MethodDelete, "/discard?id=1", http.StatusMethodNotAllowed)
	asked := s.ask(http.MethodGet, "/discard?id=1", http.StatusOK)
	assert.Contains(t, asked.Header().Get("Content-Security-Policy"), "frame-ancestors 'none'")
	require.Equal(t, 1, s.dead())

	s.ask(http.MethodPost, "/discard?id=1", http.StatusSeeOther, "Sec-Fetch-Site", "same-origin")
	assert.Zero(t, s.dead())
}

func TestAMalformedChangeSelectsNothing(t *testing.T) {
	s := newSite(t, anyone)
	s.bury("refused")
	for _, query := range []string{"", "queue=mail", "id=", "id=0", "before=-1", "before=9&queue=%zz", "before=9&queue=a;b"} {
		s.ask(http.MethodPost, "/discard?"+query, http.StatusBadRequest)
	}
	assert.Equal(t, 1, s.dead())
}

func TestDiscardingAGroupTakesOnlyWhatWasCounted(t *testing.T) {
	for name, failure := range map[string]string{"odd": "a&b=c #\r\n+%", "long": strings.Repeat("é", 1500)} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, anyone)
			s.bury("other")
			s.bury(failure)
			s.bury(failure)
			question := s.page(s.link(s.page("/dead"), "discard?"))
			assert.Contains(t, question, "2 dead letters?")

			s.bury(failure)
			next := s.ask(http.MethodPost, s.link(question, "discard?"), http.StatusSeeOther).Header().Get("Location")
			assert.Contains(t, s.page("/"+next), "Discarded 2 dead letters.")
			assert.Equal(t, 2, s.dead())
		})
	}
}

func TestOlderDeadLettersAreOnTheNextPage(t *testing.T) {
	s := newSite(t, anyone)
	for range 26 {
		s.bury("refused")
	}
	first := s.page("/dead")
	assert.NotContains(t, first, ">#1<")
	assert.Equal(t, "/letter?id=1", s.link(s.page(s.link(first, "dead?before=")), "letter?"))
}

func TestAClaimIsChangedOnlyInTheStateThatWasShown(t *testing.T) {
	s := newSite(t, anyone)
	s.withUnknownClaim("k-1")
	confirmed := func(verb string) string { return s.link(s.page(s.link(s.page("/keys?key=k-1"), verb)), verb) }

	staleRelease := confirmed("release?")
	s.ask(http.MethodPost, confirmed("resolve?"), http.StatusSeeOther)
	assert.Contains(t, s.ask(http.MethodPost, staleRelease, http.StatusBadRequest).Body.String(), "is now done")

	s.ask(http.MethodPost, confirmed("release?"), http.StatusSeeOther)
	assert.Contains(t, s.page("/keys?key=k-1"), "No claim has the key")
}

func TestStoredTextStaysText(t *testing.T) {
	const markup = `'><script>alert(1)</script>`
	s := newSite(t, anyone)
	b := s.withUnknownClaim(markup)
	s.bury(`"` + markup + "\u202e")
	require.NoError(t, b.Send(t.Context(), sendMail{}, bus.Delay(time.Hour), bus.Ticket(markup)))
	require.NoError(t, s.store.Enqueue(t.Context(), []durability.Entry{{Queue: markup}}))

	escaped := url.QueryEscape(markup)
	for _, target := range []string{
		"/", "/keys?key=" + escaped, s.link(s.page("/keys?key="+escaped), "release?"), "/keys?key=x" + escaped,
		"/dead", "/dead?queue=" + escaped, "/letter?id=1", "/discard?contains=" + escaped, "/schedules",
	} {
		page := s.page(target)
		assert.Contains(t, page, "&lt;script&gt;", target)
		assert.NotContains(t, strings.Replace(page, `<script src="console.js" defer>`, "", 1), "<script", target)
		assert.NotContains(t, page, "\u202e", target)
	}
	assert.NotContains(t, s.ask(http.MethodGet, "/letter?id="+escaped, http.StatusBadRequest).Body.String(), "<script")
}

func TestThePagesShowActivitySchedulesAndTheManifest(t *testing.T) {
	s := newSite(t, anyone)
	s.withUnknownClaim("k-1")
	require.NoError(t, s.store.AddActivity(t.Context(), []durability.Activity{{Queue: "default", Handled: 12_000, Retried: 3, Dead: 1}}))
	for _, target := range []string{"/", "/?span=day"} {
		assert.Regexp(t, `12,000 handled, 3 retried, 1 dead</title><rect class="handled".*<rect class="dead"`, s.page(target))
	}
	assert.Regexp(t, `(?s)digest.*mail.send.*@yearly.*-01-01T00:00:00Z`, s.page("/schedules"))
	assert.Regexp(t, `(?s)orders.place.*at-most-once`, s.page("/manifest"))
}

func TestAStoreThatFailsIsNotShownAsEmpty(t *testing.T) {
	s := newSite(t, anyone)
	s.ask(http.MethodGet, "/letter?id=1", http.StatusNotFound)
	_, err := s.store.DB().Exec(`DROP TABLE gulo_dead_letters; DROP TABLE gulo_claims`)
	require.NoError(t, err)
	for _, target := range []string{"/", "/dead", "/keys?key=k"} {
		s.ask(http.MethodGet, target, http.StatusServiceUnavailable)
	}
}

func TestLinksStayUnderAnyPrefix(t *testing.T) {
	s := newSite(t, anyone)
	s.bury("refused")
	pages, mux := s.handler, http.NewServeMux()
	mux.Handle("/ops/gulo/", pages)
	mux.Handle("/a/keys/", http.StripPrefix("/a/keys", pages))
	mux.Handle("/a/keys", http.StripPrefix("/a/keys", pages))
	mux.Handle("/slash/", http.StripPrefix("/slash/", pages))
	s.handler = mux

	links := regexp.MustCompile(`(?:href|src|action)="([^"#][^"]*)"`)
	for _, prefix := range []string{"/ops/gulo/", "/a/keys/", "/slash/"} {
		base := must(url.Parse(prefix))(t)
		for _, name := range []string{"", "dead", "letter?id=1"} {
			for _, link := range links.FindAllStringSubmatch(s.page(prefix+name), -1) {
				target := must(base.Parse(html.UnescapeString(link[1])))(t).String()
				require.True(t, strings.HasPrefix(target, prefix), target)
				s.page(target)
			}
		}
		assert.Equal(t, "dead?done=replayed&count=0", s.ask(http.MethodPost, prefix+"replay?id=9", http.StatusSeeOther).Header().Get("Location"))
	}
	assert.Equal(t, "./keys/", s.ask(http.MethodGet, "/a/keys", http.StatusSeeOther).Header().Get("Location"))
}
