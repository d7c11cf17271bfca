package main

import (
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/fx"

	gulonats "github.com/gulobus/gulo/transports/nats"
	"github.com/gulobus/gulo/transports/nats/natsserver"
)

func natsModule(url string) fx.Option {
	server := fx.Options()
	if url == "" {
		server = natsserver.Module(natsserver.Options{})
	}
	return fx.Options(server,
		// snippet:start module
		gulonats.Module(gulonats.Options{URL: url, Streams: []jetstream.StreamConfig{{Name: "ORDERS", Subjects: []string{"orders.>"}}}}),
		gulonats.Endpoints(gulonats.Listen("ORDERS", "orders-import", gulonats.Subjects("orders.import"), gulonats.As[ImportOrder]())),
		// snippet:end
	)
}
