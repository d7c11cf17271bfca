package admin_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
)

func TestTheAuditSaysWhoChangedWhatAndHasAChangeBeforeItEnds(t *testing.T) {
	onEachStore(t, func(s site) {
		ctx := message.WithCaller(s.Context(), message.Caller{ID: "on-call"})
		b := s.start(bus.Options{}, handlers.Command(func(context.Context, chargeCard) error { return nil }, handlers.Dedup(dedup.Deduplicated())))
		require.NoError(s, b.Execute(s.Context(), chargeCard{}, bus.Key("k-1")))
		s.bury(2, "refused")

		require.NoError(s, s.admin.PauseQueue(ctx, "mail"))
		must(s.admin.ReplayDead(ctx, durability.DeadFilter{IDs: []int64{1}}, nil))(s)
		must(s.admin.DiscardDead(ctx, durability.DeadFilter{Queue: "mail"}, func(int) {
			underWay := must(s.admin.Audit(ctx, 0, 1))(s)[0]
			assert.Equal(s, []any{"discard", false}, []any{underWay.Action, underWay.Finished})
		}))(s)
		must(s.admin.ReleaseClaims(ctx, must(s.admin.FindKey(ctx, "k-1", 1))(s)...))(s)
		must(s.admin.Erase(ctx, admin.Erasure{Tenant: "acme", DryRun: true}))(s)
		must(s.admin.Erase(ctx, admin.Erasure{Tenant: "acme"}))(s)
		must(s.admin.Sweep(ctx, nil))(s)

		first := must(s.admin.Audit(ctx, 0, 2))(s)
		var lines []string
		for _, change := range append(first, must(s.admin.Audit(ctx, first[1].ID, 10))(s)...) {
			lines = append(lines, fmt.Sprintln(change.Operator, change.Action, change.Count, change.Finished, change.Subject))
			assert.WithinDuration(s, time.Now(), change.At, patience)
		}
		assert.Equal(s, []string{
			"on-call erase 0 true every caller of tenant \"acme\"\n",
			"on-call release 1 true key \"k-1\", done, of cards.charge\n",
			"on-call discard 1 true dead letters: queue mail\n",
			"on-call replay 1 true dead letters: ids 1\n",
			"on-call pause 1 true queue mail\n",
		}, lines)
	})
}

func TestAScheduleIsNextDueByItsOwnZoneWhateverThatIsCalled(t *testing.T) {
	onEachStore(t, func(s site) {
		var schedules []bus.Schedule
		for i, zone := range []*time.Location{time.FixedZone("UTC", 19_800), time.FixedZone("", -3600), time.Local} {
			schedules = append(schedules, bus.Schedule{Name: fmt.Sprint(i), Cron: "0 9 1 1 *", Location: zone, Message: func(time.Time) message.Message { return chargeCard{} }})
		}
		s.start(bus.Options{Schedules: schedules}, handlers.Command(func(context.Context, chargeCard) error { return nil }))
		for i, shown := range must(s.admin.Schedules(s.Context()))(s) {
			assert.Equal(s, time.Date(shown.Next.Year(), 1, 1, 9, 0, 0, 0, schedules[i].Location).Format(time.RFC3339), shown.Next.Format(time.RFC3339))
		}
	})
}
