package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/console"
	"github.com/gulobus/gulo/message"
)

const sessionCookie = "gulo_console"

type consoleCommand struct {
	Port     uint16 `help:"The port on 127.0.0.1. The default is a free one."`
	Title    string `help:"A name for the top of each page."`
	ReadOnly bool   `help:"Refuse every change."`
}

func (c consoleCommand) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	door := &door{token: rand.Text(), session: rand.Text(), prefix: "/" + strings.ToLower(rand.Text()[:12]) + "/", readOnly: c.ReadOnly}
	pages, err := console.New(console.Options{
		Admin: a, Authorize: door.authorize, Title: c.Title, Logger: slog.New(slog.NewTextHandler(term.err, nil)),
		Operator: func(*http.Request) string { return message.CallerFrom(ctx).ID },
	})
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", door.enter)
	mux.Handle(door.prefix, pages)

	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", c.Port))
	if err != nil {
		return err
	}
	defer listener.Close()
	link := fmt.Sprintf("http://%s/?token=%s", listener.Addr(), door.token)
	if err := term.print(map[string]string{"url": link}, func(p *page) { p.line("%s", link) }); err != nil {
		return err
	}
	term.note("Open this link in a browser. It works in one browser only. Press Ctrl-C to stop.")

	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	err = server.Serve(listener)
	if ctx.Err() == nil {
		return err
	}
	return nil
}

// door lets in the first browser that brings the token, and no other.
type door struct {
	token, session string
	// prefix keeps the cookie from other servers on 127.0.0.1, since a browser sends it to every port.
	prefix   string
	readOnly bool
	used     atomic.Bool
}

func (d *door) enter(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if !same(r.URL.Query().Get("token"), d.token) {
		http.Error(w, "this link is wrong: run gulo console again", http.StatusUnauthorized)
		return
	}
	if !d.used.Swap(true) { // later, the link leads on only the browser that has the cookie
		http.SetCookie(w, &http.Cookie{Name: sessionCookie, Value: d.session, Path: d.prefix, HttpOnly: true, SameSite: http.SameSiteLaxMode})
	}
	http.Redirect(w, r, d.prefix, http.StatusSeeOther)
}

func (d *door) authorize(r *http.Request) error {
	if cookie, err := r.Cookie(sessionCookie); err != nil || !same(cookie.Value, d.session) {
		return message.Errorf(message.Unauthenticated, "the link that gulo console printed lets in one browser, and this is not it: run gulo console again")
	}
	if d.readOnly && r.Method == http.MethodPost {
		return message.Errorf(message.PermissionDenied, "this console is read-only")
	}
	return nil
}

func same(given, secret string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(secret)) == 1
}
