package systems

import (
	"context"
	"encoding/json"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability/postgres"
)

// guloThrough is GuloSealedQueue with Defer, on a bus whose messages leave for a broker and come back from it.
func guloThrough(ctx context.Context, r *rig.Round, connect func(*bus.Bus)) (measure.Queue, error) {
	b, err := onPostgres(ctx, r, bus.Options{}, createOrders)
	if err != nil {
		return measure.Queue{}, err
	}
	connect(b)
	send := func(ctx context.Context, text string) error { return b.Send(ctx, echo{text}) }
	return measure.Queue{Send: send, Unsettled: r.DB.Counter(countEnvelopes), Rows: orders(r)}, start(ctx, r, b, orderHandler(r, postgres.Defer))
}

// bare is the queue of a client that has no database, and so nothing to settle there.
func bare(publish func(ctx context.Context, body []byte) error) measure.Queue {
	return measure.Queue{
		Send:      func(ctx context.Context, text string) error { return publish(ctx, encodeEcho(text)) },
		Unsettled: func(context.Context) (int, error) { return 0, nil },
	}
}

func encodeEcho(text string) []byte {
	body, _ := json.Marshal(echo{text}) // a string always encodes
	return body
}

// handleBody leaves a body that does not decode unhandled, which fails the round.
func handleBody(r *rig.Round, body []byte) {
	var e echo
	if json.Unmarshal(body, &e) == nil {
		r.Handle(e.Text)
	}
}
