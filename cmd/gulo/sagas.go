package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/display"
)

type sagasCommand struct {
	List   sagasList   `cmd:"" default:"withargs" help:"List instances, newest first. This is the default."`
	Show   sagasShow   `cmd:"" help:"Show an instance's state, what it waits for, and its history."`
	Abort  sagasAbort  `cmd:"" help:"End a running instance, and send its undos."`
	Replay sagasReplay `cmd:"" help:"Run the dead letters that keep an instance stuck again."`
	Skip   sagasSkip   `cmd:"" help:"Let a stuck instance go on without its dead letters."`
}

type sagasList struct {
	Saga   name     `placeholder:"NAME" help:"Only of this saga."`
	Tenant name     `placeholder:"NAME" help:"Only of this tenant."`
	ID     name     `placeholder:"ID" help:"Only with this id."`
	Status name     `placeholder:"STATUS" help:"Only those that are unstarted, running, finished, undoing or aborted."`
	Stuck  bool     `help:"Only those that wait for an operator."`
	Limit  positive `default:"50" help:"Show at most this many."`
	Before positive `placeholder:"NUMBER" help:"The next page, as the last one names it."`
}

func (c sagasList) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	found, err := a.Sagas(ctx, admin.SagaFilter{
		Saga: string(c.Saga), Tenant: string(c.Tenant), ID: string(c.ID),
		Status: admin.SagaStatus(strings.ToLower(string(c.Status))), Stuck: c.Stuck, BeforeID: int64(c.Before),
	}, int(c.Limit))
	if err != nil {
		return err
	}
	return term.print(found, func(p *page) {
		if len(found.Instances) == 0 {
			p.line("No instance of a saga matches.")
			return
		}
		describeSagas(p, found.Instances)
		if found.NextBeforeID != 0 {
			p.line("There are more: add --before %d.", found.NextBeforeID)
		}
	})
}

func describeSagas(p *page, instances []admin.SagaInstance) {
	rows := [][]string{{"SAGA", "TENANT", "ID", "STATUS", "CREATED", "CHANGED"}}
	for _, i := range instances {
		rows = append(rows, []string{i.Saga, i.Tenant, i.ID, statusOf(i), display.Relative(i.CreatedAt), display.Relative(i.ChangedAt)})
	}
	p.table(rows)
}

func statusOf(instance admin.SagaInstance) string {
	if instance.Stuck {
		return string(instance.Status) + ", stuck"
	}
	return string(instance.Status)
}

// oneSaga names an instance.
type oneSaga struct {
	Saga   name `arg:"" help:"The saga's name."`
	ID     name `arg:"" help:"The instance's id."`
	Tenant name `placeholder:"NAME" help:"The instance's tenant, if it has one."`
}

// read points to another tenant's instance where the one that was named is missing.
func (c oneSaga) read(ctx context.Context, a *admin.Admin) (admin.SagaDetail, error) {
	detail, err := a.Saga(ctx, admin.SagaRef{Saga: string(c.Saga), Tenant: string(c.Tenant), ID: string(c.ID)})
	if errors.Is(err, admin.ErrNotFound) {
		alike, _ := a.Sagas(ctx, admin.SagaFilter{Saga: string(c.Saga), ID: string(c.ID)}, 1) // only for a hint
		if len(alike.Instances) > 0 {
			err = fmt.Errorf("%w: the tenant %q has one, so check --tenant", err, alike.Instances[0].Tenant)
		}
	}
	return detail, err
}

type sagasShow struct{ oneSaga }

func (c sagasShow) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	detail, err := c.read(ctx, a)
	if err != nil {
		return err
	}
	return term.print(detail, func(p *page) { describeSaga(p, detail) })
}

func describeSaga(p *page, d admin.SagaDetail) {
	facts := [][]string{
		{"Saga", d.Saga}, {"Tenant", d.Tenant}, {"ID", d.ID}, {"Status", statusOf(d.SagaInstance)}, {"Reason", d.Reason},
		{"Created", moment(d.CreatedAt)}, {"Changed", moment(d.ChangedAt)}, {"Undos", strings.Join(d.Undos, ", ")},
	}
	p.table(slices.DeleteFunc(facts, func(fact []string) bool { return fact[1] == "" }))
	if d.Erased {
		p.line("Its state has been erased.")
	}
	if len(d.State) > 0 {
		p.line("")
		p.block(display.Body(d.State))
	}
	if len(d.Troubles) > 0 {
		p.line("")
		describeTroubles(p, d.Troubles)
	}

	waits := [][]string{{"WAITS FOR", "MESSAGE", "DUE", "ATTEMPTS", "ERROR"}}
	for _, list := range []struct {
		kind     string
		messages []admin.SagaMessage
	}{{"timer", d.Timers}, {"command", d.Commands}, {"its start", d.Parked}} {
		for _, m := range list.messages {
			waits = append(waits, []string{list.kind, m.Name, cmp.Or(moment(m.DueAt), "now"), display.Count(m.Attempts), display.Clip(errorWidth, m.Error)})
		}
	}
	history := [][]string{{"WHEN", "EVENT", "MESSAGE", "SENT", "DETAIL", "TRACE"}}
	for _, e := range d.History {
		history = append(history, []string{display.Time(e.At), e.Kind, e.Message, strings.Join(e.Sent, ", "), display.Clip(errorWidth, e.Detail), e.TraceID})
	}
	for _, rows := range [][][]string{waits, history} {
		if len(rows) > 1 {
			p.line("")
			p.table(rows)
		}
	}
}

func describeTroubles(p *page, troubles []admin.SagaTrouble) {
	rows := [][]string{{"DEAD LETTER", "HANDLER", "REASON", "ERROR"}}
	for _, t := range troubles {
		letter := strconv.FormatInt(t.LetterID, 10)
		if t.Discarded {
			letter += ", discarded"
		}
		rows = append(rows, []string{letter, t.Handler, t.Reason, display.Clip(errorWidth, t.Error)})
	}
	p.table(rows)
}
