package console

import (
	"context"
	"net/http"
	"time"

	"github.com/gulobus/gulo/message"
)

type patienceKey struct{}

// serveChange lets a change outlast its request, which a second click ends, for as long as it makes progress.
func (c *console) serveChange(w http.ResponseWriter, r *http.Request, route route) {
	query, err := parseQuery(r)
	if err != nil {
		c.fail(w, r, err)
		return
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cancel()
	patience := time.AfterFunc(storePatience, cancel)
	defer patience.Stop()
	if c.Operator != nil {
		ctx = message.WithCaller(ctx, message.Caller{ID: c.Operator(r)})
	}
	location, err := route.change(r.WithContext(context.WithValue(ctx, patienceKey{}, patience)), query)
	if err != nil {
		c.fail(w, r, err)
		return
	}
	redirect(w, location)
}

// renewPatience says that a change has made progress, or has got its turn.
func renewPatience(r *http.Request) {
	r.Context().Value(patienceKey{}).(*time.Timer).Reset(storePatience)
}

// suspendPatience is for a wait that is not for the store.
func suspendPatience(r *http.Request) { r.Context().Value(patienceKey{}).(*time.Timer).Stop() }

// counted makes a change after any other click of the same button, and returns the count of them all.
func (c *console) counted(r *http.Request, change func(done int) (int, error)) (int, error) {
	suspendPatience(r)
	return c.recent.do(r.URL.RequestURI(), func(done int) (int, error) {
		renewPatience(r)
		return change(done)
	})
}

// once makes and logs a change to one thing. A second click does nothing, and is answered as the first was.
func (c *console) once(r *http.Request, change func() error, what string, attrs ...any) error {
	_, err := c.counted(r, func(done int) (int, error) {
		if done > 0 {
			return 0, nil
		}
		err := change()
		if err != nil {
			return 0, err
		}
		c.logChange(r, what, attrs...)
		return 1, nil
	})
	return err
}

func (c *console) logChange(r *http.Request, what string, attrs ...any) {
	c.Logger.InfoContext(r.Context(), "an operator "+what, append(attrs, "operator", message.CallerFrom(r.Context()).ID)...)
}
