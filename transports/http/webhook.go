package gulohttp

import (
	"net/http"

	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/internal/edge"
)

// Caller authenticates every request to the route, in place of Options.Caller.
// Use it where the sender is not one of your users, as with a webhook. An error
// without a code is answered 401. A nil function leaves Options.Caller in place.
func Caller(identify func(*http.Request) (message.Caller, error)) RouteOption {
	return option(func(e *Endpoint) { e.caller = identify })
}

// Verify checks a signature over the body, byte for byte as it was sent. It runs
// on every request, after the caller is known and before the body is bound or a key
// is claimed, so that a forged request cannot use up a key. An error without a
// code is answered 401. The function must not change body.
func Verify(verify func(r *http.Request, body []byte) error) RouteOption {
	return option(func(e *Endpoint) { e.verify = verify })
}

// Key finds the key in place of a header, for the route's policy and for its
// handler's. Use it for a key in a webhook's body or a form's field. The function
// returns "" if there is none, and an error without a code is answered 400, with
// its text. Start-up fails if no policy would take the key.
func Key(find func(r *http.Request, body []byte) (string, error)) RouteOption {
	return option(func(e *Endpoint) { e.key = find })
}

// AllowUnknownMembers accepts a JSON body with members that its type lacks, at
// any depth, and ignores them. Use it for a sender that adds members without
// asking. By default such a body is answered 400.
func AllowUnknownMembers() Option { return option(func(e *Endpoint) { e.allowUnknown = true }) }

// settingsWithin returns the server's settings, with the endpoint's own on top.
func (e Endpoint) settingsWithin(server *edge.Settings) *edge.Settings {
	settings := *server
	settings.Verify, settings.Key = e.verify, e.key
	if e.caller != nil {
		settings.Caller, settings.OwnCaller = e.caller, true
	}
	return &settings
}
