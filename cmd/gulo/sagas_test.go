package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/bus/bustest"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/saga"
)

type (
	ordered struct{ Order string }
	overdue struct{}
	reserve struct{}
	release struct{}
)

func (ordered) MessageName() string { return "orders.placed" }
func (overdue) MessageName() string { return "orders.overdue" }
func (reserve) MessageName() string { return "stock.reserve" }
func (release) MessageName() string { return "stock.release" }

func TestAStuckSagaIsFoundAbortedAndMended(t *testing.T) {
	sqlStores.run(t, func(s site) {
		assert.Contains(s, s.migrated().says("sagas"), "No instance")
		type order = saga.Instance[map[string]string]
		b := bustest.New(s.T, bus.Options{Store: s.store, Telemetry: testbus.Quiet}, func(b *bustest.Bus) handlers.Set {
			return append(saga.New[map[string]string]("checkout",
				saga.Start(func(e ordered) string { return e.Order }, func(ctx context.Context, o *order, _ ordered) error {
					o.State = map[string]string{"note": "\u202egift"}
					o.Undo(release{})
					o.After(time.Hour, overdue{})
					return b.Send(ctx, reserve{})
				}),
				saga.Timer(func(context.Context, *order, overdue) error { return nil }),
			).Handlers(),
				handlers.Command(func(context.Context, reserve) error { return handlers.Permanent(errors.New("sold \x1b[31mout")) }),
				handlers.Command(func(context.Context, release) error { return nil }))
		})
		b.Track(func(ctx context.Context) error {
			return b.Publish(message.WithCaller(ctx, message.Caller{Tenant: "acme"}), ordered{"A1"})
		})
		ask := func(verb string, more ...string) []string {
			return append([]string{"sagas", verb, "checkout", "A1", "--tenant", "acme"}, more...)
		}
		change := func(args []string) (said string) {
			b.Track(func(context.Context) error {
				said = s.says(append(args, "--yes")...)
				return nil
			})
			return said
		}

		assert.Contains(s, s.says("status"), "The saga checkout has 1 stuck instance")
		assert.Regexp(s, `checkout +acme +A1 +running, stuck`, s.says("sagas", "--stuck", "--status", "Running"))
		assert.Empty(s, decoded[admin.SagaPage](s, "sagas", "--status", "finished").Instances)
		assert.Contains(s, s.fails(exitUsage, "sagas", "--status", "done"), `"finished"`)
		assert.Contains(s, s.fails(exitNotFound, "sagas", "show", "checkout", "A1"), `the tenant "acme" has one`)
		shown := s.says(ask("show")...)
		assert.Regexp(s, `(?s)Undos +stock.release.*gift.*PERMANENT_FAILURE.*timer +orders.overdue.*started +orders.placed +stock.reserve`, shown)
		assert.NotContains(s, shown, "\x1b")
		assert.NotContains(s, shown, "\u202e")

		assert.Contains(s, s.fails(exitDeclined, ask("abort")...), "It will send stock.release.")
		assert.Contains(s, change(ask("abort", "--reason", "asked for")), "is undoing, stuck.")
		assert.Contains(s, change(ask("replay")), "Replayed 1 dead letter.")
		assert.Contains(s, s.fails(exitNotFound, ask("skip", "--letter", "1", "--yes")...), "dead letter 1 was not found")
		assert.Contains(s, change(ask("skip")), "Skipped 1 dead letter.")
		detail := decoded[admin.SagaDetail](s, ask("show")...)
		assert.Equal(s, admin.SagaAborted, detail.Status)
		assert.Equal(s, "asked for", detail.Reason)
		assert.Contains(s, s.fails(exitNotFound, ask("replay")...), "is not stuck")
	})
}
