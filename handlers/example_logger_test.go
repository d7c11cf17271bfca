package handlers_test

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"os"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/telemetry"
)

func ExampleLogger() {
	// snippet:start logger
	ship := handlers.Command(func(ctx context.Context, s Ship) error {
		handlers.Logger(ctx).Info("shipping", "order", s.Order)
		return nil
	})
	// snippet:end
	repeatable := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "time" || a.Key == "message_id" {
			return slog.Attr{}
		}
		return a
	}
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: repeatable}))
	ctx, b := context.Background(), bus.New(bus.Options{Telemetry: telemetry.Options{Logger: logger}})
	b.Register(ship)
	if err := errors.Join(b.Start(ctx), b.Execute(ctx, Ship{"A1"}, bus.Key("ship-A1"), bus.Correlation("req-7")), b.Stop(ctx)); err != nil {
		log.Panic(err)
	}
	// Output: level=INFO msg=shipping key=ship-A1 correlation_id=req-7 order=A1
}
