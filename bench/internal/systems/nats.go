package systems

import (
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
	"github.com/gulobus/gulo/bus"
	gulonats "github.com/gulobus/gulo/transports/nats"
	"github.com/gulobus/gulo/transports/nats/natsserver"
)

const (
	streamName   = "ECHO"
	consumerName = "echo"
)

// openStream starts a server, and returns a queue that publishes with plain nats.go and has no consumer yet.
func openStream(ctx context.Context, r *rig.Round) (queue measure.Queue, js jetstream.JetStream, err error) {
	server := natsserver.New(natsserver.Options{Listen: true})
	if err := server.Start(ctx); err != nil {
		return queue, nil, err
	}
	r.Defer(server.Stop)
	conn, err := nats.Connect(server.URL())
	if err != nil {
		return queue, nil, err
	}
	r.DeferStop(conn.Close)
	if js, err = jetstream.New(conn); err != nil {
		return queue, nil, err
	}
	queue.Send = func(ctx context.Context, text string) error {
		_, err := js.Publish(ctx, streamName, encodeEcho(text))
		return err
	}
	queue.Unsettled = func(ctx context.Context) (int, error) {
		consumer, err := js.Consumer(ctx, streamName, consumerName)
		if err != nil {
			return 0, err
		}
		return int(consumer.CachedInfo().NumPending) + consumer.CachedInfo().NumAckPending, nil
	}
	_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: streamName})
	return queue, js, err
}

// BareNATS acknowledges each message after handling it. It has no inbox, so a redelivery runs again.
func BareNATS(ctx context.Context, r *rig.Round) (measure.Queue, error) {
	queue, js, err := openStream(ctx, r)
	if err != nil {
		return queue, err
	}
	consumer, err := js.CreateConsumer(ctx, streamName, jetstream.ConsumerConfig{Durable: consumerName})
	if err != nil {
		return queue, err
	}
	consuming, err := consumer.Consume(func(msg jetstream.Msg) {
		var e echo
		if json.Unmarshal(msg.Data(), &e) == nil {
			r.Handle(e.Text)
			_ = msg.Ack() // the count of unsettled messages shows a failure
		}
	})
	if err == nil {
		r.DeferStop(consuming.Stop)
	}
	return queue, err
}

// GuloNATS listens through an inbox and a queue on PostgreSQL.
func GuloNATS(ctx context.Context, r *rig.Round) (measure.Queue, error) {
	queue, js, err := openStream(ctx, r)
	if err != nil {
		return queue, err
	}
	b, err := onPostgres(ctx, r, bus.Options{})
	if err != nil {
		return queue, err
	}
	gulonats.New(b, gulonats.Options{URL: js.Conn().ConnectedUrl()}, gulonats.Listen(streamName, consumerName, gulonats.As[echo]()))
	inStream := queue.Unsettled
	queue.Unsettled = func(ctx context.Context) (int, error) {
		if n, err := inStream(ctx); n > 0 || err != nil {
			return n, err
		}
		return r.DB.Int(ctx, countEnvelopes)
	}
	return queue, start(ctx, r, b, echoHandler(r))
}
