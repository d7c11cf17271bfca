package console_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/console"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testenv"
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
		operator.follow(chromedp.SendKeys(chromedp.CSS("input[name=q]"), key), click("header button"))
	}

	operator.follow(chromedp.Navigate(server.URL + "/ops/gulo"))
	assert.True(t, operator.holds(`getComputedStyle(document.querySelector(".tiles")).display === "grid"`), "the style sheet applies")
	find("order-1")
	assert.Regexp(t, `(?s)orders.place.*replied.*A retry gets the stored reply`, operator.text(".claim"))

	operator.follow(click("nav a[href=dead]"))
	operator.follow(click("#letters a"))
	assert.Equal(t, failure, operator.text("#error"))
	assert.Contains(t, operator.text("#body"), `"To": "ann"`)

	mended.Store(true)
	operator.follow(click("main button.primary"))
	assert.Equal(t, "Replayed 1 dead letter.", operator.text(".notice"))
	assert.Contains(t, operator.text("main"), "There are no dead letters.")
	select {
	case to := <-mailed:
		assert.Equal(t, "ann", to)
	case <-time.After(patience):
		require.FailNow(t, "the replayed message was never handled")
	}

	find("mail-1")
	for !strings.Contains(operator.text(".claim"), "It ran and succeeded") { // the tab's deadline ends the wait
		operator.follow(chromedp.Reload())
	}
}

// tabTo moves the focus by keyboard alone, to the first control with that text.
func (b browser) tabTo(text string) {
	b.Helper()
	for presses := 0; !b.holds(fmt.Sprintf(`document.activeElement.textContent === %q`, text)); presses++ {
		require.Less(b, presses, 60, "the keyboard does not reach %q", text)
		require.NoError(b, chromedp.Do(b.tab, chromedp.KeyEvent(kb.Tab)))
	}
}

func (b browser) press(text string) {
	b.Helper()
	b.tabTo(text)
	b.follow(chromedp.KeyEvent(kb.Enter))
}

// behindProxy returns the address of the site as a reverse proxy serves it, under a prefix that the site never sees.
func (s site) behindProxy() string {
	backend := httptest.NewServer(s.handler)
	s.Cleanup(backend.Close)
	target := must(url.Parse(backend.URL))(s)
	proxy := httptest.NewServer(http.StripPrefix("/tools/bus", &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, ErrorLog: log.New(io.Discard, "", 0),
	}))
	s.Cleanup(proxy.Close)
	return proxy.URL + "/tools/bus"
}

func TestByKeyboardBehindAProxyWithClaimsInRedisAtEitherWidth(t *testing.T) {
	s := newSite(t, anyone)
	claims := must(redis.Open(redis.Options{URL: "redis://" + testenv.Redis(t)}))(t)
	t.Cleanup(func() { assert.NoError(t, claims.Close(context.Background())) })
	s.claims, s.admin = claims, must(admin.New(admin.Options{Store: s.store, ClaimStore: claims}))(t)
	s.handler = must(console.New(console.Options{Admin: s.admin, Authorize: anyone, Logger: slog.New(slog.DiscardHandler)}))(t)
	long := strings.Repeat("0123456789", 12)
	b, root, operator := s.inTrouble(long), s.behindProxy(), newBrowser(t)

	kinds := map[string]string{}
	for target := range s.crawl("/", "/search?q="+long, "/erase?tenant="+long) {
		name, _, _ := strings.Cut(target, "?")
		kinds[name] = max(kinds[name], target)
	}
	kinds["/queue"] = "/queue?name=mail"
	for _, target := range kinds {
		operator.follow(chromedp.Navigate(root + target))
		for _, width := range []int64{1280, 360} {
			require.NoError(t, chromedp.Do(operator.tab, chromedp.EmulateViewport(width, 640)))
			assert.True(t, operator.holds(`document.documentElement.scrollWidth <= innerWidth`), "%s fits %d pixels", target, width)
		}
	}

	operator.follow(chromedp.Navigate(root + "/search?q=" + long))
	operator.press("Release")
	operator.press("Release")
	assert.Empty(t, must(s.admin.FindKey(t.Context(), long, 1))(t))

	operator.press("Queues")
	operator.press("mail")
	operator.tabTo("Run now")
	require.True(t, operator.holds(`(window.before = document.activeElement, document.querySelector("[name=q]").value = "half typed", scrollY > 0)`))
	require.NoError(t, b.Send(t.Context(), sendMail{}, bus.Delay(time.Hour)))
	for !operator.holds(`document.querySelector("#delayed") !== null`) { // the tab's deadline ends the wait
		time.Sleep(100 * time.Millisecond)
	}
	assert.True(t, operator.holds(`document.activeElement === before && scrollY > 0 && document.querySelector("[name=q]").value === "half typed"`),
		"a refresh keeps the reader's place")
	operator.press("Run now")
	operator.press("Run now")
	assert.Equal(t, "Made the message due.", operator.text(".notice"))
}
