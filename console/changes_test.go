package console_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/console"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
)

func (s site) startShop() *bus.Bus {
	return s.start(handlers.Command(func(context.Context, sendMail) error { return nil }),
		handlers.Command(func(context.Context, placeOrder) error { return nil }, handlers.Dedup(dedup.Idempotent())))
}

func TestASecondClickShowsWhatBothDid(t *testing.T) {
	s := newSite(t, anyone)
	s.bury("a")
	s.bury("b")
	for range 2 {
		assert.Equal(t, "dead?done=discarded&count=2", s.ask(http.MethodPost, "/discard?before=3", http.StatusSeeOther).Header().Get("Location"))
	}
}

func TestAReaderWhoMayNotChangeAnythingSeesNoButtons(t *testing.T) {
	var readOnly atomic.Bool
	s := newSite(t, func(r *http.Request) error {
		if readOnly.Load() && r.Method == http.MethodPost {
			return errors.New("read-only")
		}
		return nil
	})
	s.bury("a")
	b := s.startShop()
	require.NoError(t, b.Execute(t.Context(), placeOrder{}, bus.Key("k")))
	const button = `method="post"|href="(replay|discard|release|resolve|forget)`
	for _, target := range []string{"/dead", "/letter?id=1", "/discard?id=1", "/keys?key=k"} {
		readOnly.Store(false)
		assert.Regexp(t, button, s.page(target))
		readOnly.Store(true)
		assert.NotRegexp(t, button, s.page(target))
	}
}

func TestAConfirmationDoesNotReleaseALaterClaimInTheSameState(t *testing.T) {
	s := newSite(t, anyone)
	b := s.startShop()
	require.NoError(t, b.Execute(t.Context(), placeOrder{}, bus.Key("k")))
	first := must(s.admin.FindKey(t.Context(), "k", 1))(t)[0]
	form := regexp.MustCompile(`action="(release[^"]+)"`).FindStringSubmatch(s.page(fmt.Sprint("/release?key=k&id=", first.ID)))

	require.NoError(t, s.admin.ReleaseClaim(t.Context(), first.ID))
	require.NoError(t, b.Execute(t.Context(), placeOrder{}, bus.Key("k")))
	assert.Contains(t, s.ask(http.MethodPost, "/"+form[1], http.StatusBadRequest).Body.String(), "has changed")
	assert.Len(t, must(s.admin.FindKey(t.Context(), "k", 1))(t), 1)
}

type hangingStore struct{ durability.Store }

func (hangingStore) DeadLetters(ctx context.Context, _ durability.DeadFilter, _ int) ([]durability.DeadLetter, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAPageSaysSoIfTheStoreHangs(t *testing.T) {
	s := newSite(t, anyone)
	hanging := must(admin.New(admin.Options{Store: hangingStore{s.store}}))(t)
	s.handler = must(console.New(console.Options{Admin: hanging, Authorize: anyone, Logger: slog.New(slog.DiscardHandler)}))(t)
	for method, target := range map[string]string{http.MethodGet: "/dead", http.MethodPost: "/replay?id=1"} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			s := s
			s.T = t
			assert.Contains(t, s.ask(method, target, http.StatusServiceUnavailable).Body.String(), "did not answer")
		})
	}
}
