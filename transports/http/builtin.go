package gulohttp

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/internal/edge"
)

// addBuiltIn adds the routes that every server has, unless the user has one of the same pattern.
func (s *Server) addBuiltIn(mux *http.ServeMux, document []byte) {
	add := func(pattern string, handle http.HandlerFunc) {
		defer func() { _ = recover() }() // the router's only way to say that the pattern is taken
		mux.Handle(pattern, handle)
	}
	add("GET /openapi.json", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, document) })
	// A server that answers is live, and need not wait for a store to say so.
	add("GET /livez", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, []byte(`{"live":true}`)) })
	add("GET /readyz", func(w http.ResponseWriter, r *http.Request) { writeReadiness(w, s.bus.Health(r.Context())) })
	add("/", func(w http.ResponseWriter, r *http.Request) { writeNoRoute(w, r, mux) })
}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	edge.Response{Status: status, Body: body, Fields: []edge.Field{
		{Name: "Content-Type", Value: "application/json"}, {Name: "Cache-Control", Value: "no-store"},
	}}.Write(w, false)
}

// writeReadiness leaves out the errors' texts, which may name hosts.
func writeReadiness(w http.ResponseWriter, health bus.Health) {
	for i, check := range health.Checks {
		if check.Error != "" {
			health.Checks[i].Error = "failing"
		}
	}
	body, _ := json.Marshal(health) // strings always encode
	if health.Ready {
		writeJSON(w, http.StatusOK, body)
	} else {
		writeJSON(w, http.StatusServiceUnavailable, body)
	}
}

func writeNoRoute(w http.ResponseWriter, r *http.Request, mux *http.ServeMux) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if _, pattern := mux.Handler(&http.Request{Method: method, Host: r.Host, URL: r.URL}); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	err := message.Errorf(message.NotFound, "no route has this path")
	if methods := strings.Join(allowed, ", "); methods != "" {
		w.Header().Set("Allow", methods)
		err = edge.Refuse(message.Unimplemented, edge.MethodNotAllowed, "this path takes %s", methods)
	}
	edge.Answers{}.Fail(w, err, false)
}
