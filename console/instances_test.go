package console_test

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/manifest"
)

// join records an instance. With no interval it falls silent at once.
func (s site) join(id, build string, interval time.Duration, operations ...string) {
	s.Helper()
	var served manifest.Manifest
	for _, name := range operations {
		served.Operations = append(served.Operations, manifest.Operation{Kind: manifest.KindHandler, Name: name})
	}
	instance := durability.Instance{ID: id, Host: "shop-" + id, Build: build, ManifestID: id, HeartbeatInterval: interval}
	require.NoError(s, s.store.RegisterInstance(s.Context(), instance, must(json.Marshal(served))(s)))
}

func TestInstancesAreShownAndForgottenAfterAQuestion(t *testing.T) {
	s := newSite(t, anyone)
	assert.Contains(t, s.page("/instances"), "No instance has recorded itself")
	s.join("a", "<b>v0", 0, "place", "placed/fax&co", "placed/audit")
	s.join("b", "v1", time.Hour, "place")
	s.join("c", "v2", time.Hour, "place", "placed/receipt")

	page := s.page("/instances")
	assert.Regexp(t, `(?s)placed/receipt.*1 of 2<small>v2.*&lt;b&gt;v0.*silent`, page)
	assert.Contains(t, page, `href="forget?handler=placed%2ffax%26co"`)
	assert.NotContains(t, page, "forget?instance=b")
	assert.Regexp(t, `&lt;b&gt;v0</th>\s+<td[^>]*"Running">0</td>\s+<td[^>]*"Silent">1<`, page)

	assert.Contains(t, s.page("/forget?handler=placed%2ffax%26co"), `action="forget?handler=placed%2ffax%26co&instance="`)
	assert.Contains(t, s.page("/forget?instance=a"), "placed/fax&amp;co", "asking changed nothing")
	s.ask(http.MethodGet, "/forget?handler=nothing", http.StatusNotFound)
	s.ask(http.MethodPost, "/forget", http.StatusBadRequest)
	s.ask(http.MethodPost, "/forget?handler=place", http.StatusBadRequest)

	next := s.ask(http.MethodPost, "/forget?handler=placed%2ffax%26co&instance=", http.StatusSeeOther).Header().Get("Location")
	page = s.page("/" + next)
	assert.Contains(t, page, "Forgot the handler")
	assert.NotContains(t, page, "fax")
	s.ask(http.MethodPost, "/forget?instance=a", http.StatusSeeOther)
	assert.NotContains(t, s.page("/instances"), "placed/audit")
}

func TestThePagesShowWhatEveryInstanceServes(t *testing.T) {
	s := newSite(t, anyone)
	for id, served := range map[string]manifest.Manifest{
		"web":    {Operations: []manifest.Operation{{Kind: manifest.KindHTTP, Name: "POST /transfers", Guarantee: manifest.ExactlyOnceWhenSealed}}},
		"worker": {Schedules: []manifest.Schedule{{Name: "digest", Cron: "@daily", TimeZone: "UTC"}}},
	} {
		instance := durability.Instance{ID: id, ManifestID: id, HeartbeatInterval: time.Hour}
		require.NoError(t, s.store.RegisterInstance(t.Context(), instance, must(json.Marshal(served))(t)))
	}
	assert.Regexp(t, `(?s)POST /transfers.*>exactly-once-when-sealed</span>`, s.page("/manifest"))
	assert.Contains(t, s.page("/schedules"), "digest")
}
