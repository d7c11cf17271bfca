package console_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
)

func findBrowser(t *testing.T) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome", "Google Chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	const reason = "no chromium on PATH: run make test, or install it"
	if os.Getenv("GULO_TEST_REQUIRE_SERVERS") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
	return ""
}

type browser struct {
	*testing.T
	tab context.Context
}

func newBrowser(t *testing.T) browser {
	t.Helper()
	// The defaults turn off background networking, sync and the first run, and use a new profile.
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(findBrowser(t)), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.WSURLReadTimeout(patience))
	limited, cancel := context.WithTimeout(context.Background(), 2*patience)
	t.Cleanup(cancel)
	allocator, stop := chromedp.NewExecAllocator(limited, options...)
	t.Cleanup(stop)
	tab, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(closeTab)
	require.NoError(t, chromedp.Do(tab))
	return browser{t, tab}
}

// follow takes steps that lead to another page, and waits for it.
func (b browser) follow(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	require.EqualValues(b, http.StatusOK, must(chromedp.RunResponse(b.tab, steps...))(b).Status)
}

func (b browser) text(selector chromedp.CSS) string {
	b.Helper()
	return must(chromedp.Run(b.tab, chromedp.Text(selector)))(b)
}

func (b browser) holds(expression string) bool {
	b.Helper()
	return must(chromedp.Run(b.tab, chromedp.Evaluate[bool](expression)))(b)
}

func click(selector chromedp.CSS) chromedp.Action[chromedp.Void] { return chromedp.Click(selector) }

func TestAnOperatorFindsAKeyAndReplaysADeadLetterInABrowser(t *testing.T) {
	failure := `<img src=x onerror="document.title='run'"> ` + strings.Repeat("refused", 30)
	var mended atomic.Bool
	mailed := make(chan string, 1)
	s := newSite(t, anyone)
	b := s.start(
		handlers.Request(func(context.Context, placeOrder) (int, error) { return 7, nil }, handlers.Dedup(dedup.Idempotent())),
		handlers.Command(func(_ context.Context, mail sendMail) error {
			if !mended.Load() {
				return handlers.Permanent(errors.New(failure))
			}
			mailed <- mail.To
			return nil
		}, handlers.Dedup(dedup.Deduplicated())),
	)
	must(bus.Invoke[int](t.Context(), b, placeOrder{}, bus.Key("order-1")))(t)
	require.NoError(t, b.Send(t.Context(), sendMail{To: "ann"}, bus.Key("mail-1")))
	require.Eventually(t, func() bool { return s.dead() == 1 }, patience, 10*time.Millisecond)

	mux := http.NewServeMux()
	mux.Handle("/ops/gulo/", s.handler)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	operator := newBrowser(t)
	find := func(key string) {
		operator.follow(chromedp.SendKeys(chromedp.CSS("input[name=key]"), key), click(".search button"))
	}

	operator.follow(chromedp.Navigate(server.URL + "/ops/gulo"))
	assert.True(t, operator.holds(`getComputedStyle(document.querySelector(".tiles")).display === "grid"`), "the style sheet applies")
	find("order-1")
	assert.Regexp(t, `(?s)orders.place.*replied.*A retry gets the stored reply`, operator.text(".claim"))

	require.NoError(t, chromedp.Do(operator.tab, chromedp.EmulateViewport(360, 740)))
	for _, link := range []chromedp.CSS{`nav a[href="./"]`, "nav a[href=schedules]", "nav a[href=manifest]", "nav a[href=dead]", "#letters a"} {
		operator.follow(click(link))
		assert.True(t, operator.holds(`document.documentElement.scrollWidth <= innerWidth`), "%s fits a phone", link)
	}
	assert.Equal(t, failure, operator.text("#error"))
	assert.Contains(t, operator.text("#body"), `"To": "ann"`)

	mended.Store(true)
	operator.follow(click("form button.primary"))
	assert.Equal(t, "Replayed 1 dead letter.", operator.text(".notice"))
	assert.Contains(t, operator.text("main"), "There are no dead letters.")
	select {
	case to := <-mailed:
		assert.Equal(t, "ann", to)
	case <-time.After(patience):
		require.FailNow(t, "the replayed message was never handled")
	}

	operator.follow(click("nav a[href=keys]"))
	find("mail-1")
	for !strings.Contains(operator.text(".claim"), "It ran and succeeded") { // the tab's deadline ends the wait
		operator.follow(chromedp.Reload())
	}
}
