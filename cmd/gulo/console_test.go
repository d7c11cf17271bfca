package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
)

// serve gives test the link of a running console, which must then stop cleanly.
func (s site) serve(test func(link string), args ...string) {
	command := s.command(append([]string{"console", "--json"}, args...)...)
	out, err := command.StdoutPipe()
	require.NoError(s, err)
	require.NoError(s, command.Start())
	defer func() {
		assert.NoError(s, command.Process.Signal(os.Interrupt))
		assert.NoError(s, command.Wait())
	}()
	var printed struct{ URL string }
	require.NoError(s, json.NewDecoder(out).Decode(&printed))
	test(printed.URL)
}

// visitor follows links as one browser does.
type visitor struct {
	*testing.T
	client *http.Client
	at     *url.URL
}

func newVisitor(t *testing.T) *visitor {
	jar, _ := cookiejar.New(nil)
	return &visitor{t, &http.Client{Jar: jar, Transport: &http.Transport{DisableKeepAlives: true}}, &url.URL{}}
}

func (v *visitor) visit(method, link string, status int) string {
	v.Helper()
	target, err := v.at.Parse(link)
	require.NoError(v, err)
	request, err := http.NewRequestWithContext(v.Context(), method, target.String(), nil)
	require.NoError(v, err)
	response, err := v.client.Do(request)
	require.NoError(v, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(v, err)
	require.Equal(v, status, response.StatusCode, "%s %s: %s", method, link, body)
	v.at = response.Request.URL
	return string(body)
}

func TestTheConsoleLetsInOneBrowserOnLoopback(t *testing.T) {
	allStores.run(t, func(s site) {
		s.migrated().claim("k-1", "ann", dedup.StateDone, time.Hour)
		s.serve(func(link string) {
			require.Regexp(s, `^http://127\.0\.0\.1:\d+/\?token=\w{26}$`, link)
			operator, other := newVisitor(s.T), newVisitor(s.T)
			other.visit(http.MethodGet, link+"x", http.StatusUnauthorized)

			operator.visit(http.MethodGet, link, http.StatusOK)
			assert.Contains(s, operator.visit(http.MethodGet, "keys?key=k-1", http.StatusOK), "It ran and succeeded")
			assert.Empty(s, operator.client.Jar.Cookies(other.at), "the cookie must not go to every path of 127.0.0.1")

			operator.visit(http.MethodGet, link, http.StatusOK)
			other.visit(http.MethodGet, link, http.StatusUnauthorized)
			other.visit(http.MethodGet, operator.at.String(), http.StatusUnauthorized)
		})
	})
}

func TestAReadOnlyConsoleChangesNothing(t *testing.T) {
	t.Parallel()
	s := onSQLite(t).migrated()
	s.bury("mail", "refused", "{}")
	s.serve(func(link string) {
		operator := newVisitor(t)
		operator.visit(http.MethodGet, link, http.StatusOK)
		assert.Contains(t, operator.visit(http.MethodPost, "discard?id=1", http.StatusForbidden), "read-only")
	}, "--read-only")
	assert.Len(t, s.deadIDs(), 1)
}
