package saga_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/saga"
)

type (
	Expense struct{ Approvals []string }

	Submit  struct{ Report string }
	Approve struct{ Report, By string }
	Lapsed  struct{}
)

func (Submit) MessageName() string  { return "expenses.submit" }
func (Approve) MessageName() string { return "expenses.approve" }
func (Lapsed) MessageName() string  { return "expenses.lapsed" }

func submit(_ context.Context, s *saga.Instance[Expense], _ Submit) error {
	s.After(72*time.Hour, Lapsed{})
	return nil
}

func approve(_ context.Context, s *saga.Instance[Expense], cmd Approve) error {
	s.State.Approvals = append(s.State.Approvals, cmd.By)
	if len(s.State.Approvals) == 2 {
		s.Finish()
	}
	return nil
}

func lapse(_ context.Context, s *saga.Instance[Expense], _ Lapsed) error {
	s.Abort("not approved in three days")
	return nil
}

// An expense report needs two approvals within three days.
func Example() {
	expenses := saga.New[Expense]("expense",
		saga.Start(func(cmd Submit) string { return cmd.Report }, submit, saga.AsCommand()),
		saga.On(func(cmd Approve) string { return cmd.Report }, approve, saga.AsCommand()),
		saga.Timer(lapse),
	)

	ctx := context.Background()
	dir, err := os.MkdirTemp("", "expenses")
	check(err)
	defer os.RemoveAll(dir)
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "expenses.db")})
	check(err)
	defer store.Close(ctx)
	b := bus.New(bus.Options{Store: store})
	b.Register(expenses.Handlers()...)
	check(b.Start(ctx))
	defer func() { check(b.Stop(ctx)) }()

	check(b.Execute(ctx, Submit{Report: "R1"}))
	for _, by := range []string{"manager", "finance"} {
		check(b.Execute(ctx, Approve{Report: "R1", By: by}))
		report, err := expenses.Load(ctx, b, "R1")
		check(err)
		fmt.Println(report.Status, report.State.Approvals)
	}
	// Output:
	// running [manager]
	// finished [manager finance]
}

func ExampleInstance_Requests() {
	report := &saga.Instance[Expense]{ID: "R1"}
	check(submit(context.Background(), report, Submit{Report: "R1"}))
	fmt.Println(report.Requests().Timers[0].After)
	// Output: 72h0m0s
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
