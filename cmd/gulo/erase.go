package main

import (
	"context"
	"fmt"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/display"
)

type eraseCommand struct {
	Tenant name `placeholder:"ID" help:"Erase this tenant's data."`
	Caller name `placeholder:"ID" help:"Erase only this caller's, in that tenant or else in none."`
	DryRun bool `help:"Count, and change nothing."`
}

func (c eraseCommand) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	if !c.DryRun && !term.yes {
		found, err := c.erase(ctx, a, term, true)
		if err == nil {
			err = term.confirm(ctx, func(p *page) {
				describeErased(p, "Would erase", found)
				p.line("Erase these for good, for %s? The waiting messages will never be handled.", admin.Erasure{Tenant: string(c.Tenant), Caller: string(c.Caller)})
			})
		}
		if err != nil {
			return err
		}
	}
	erased, err := c.erase(ctx, a, term, c.DryRun)
	if err != nil {
		return err
	}
	if erased == (admin.Erased{}) && c.Tenant == "" {
		defer term.note("A caller who belongs to a tenant needs --tenant too.")
	}
	verb := "Erased"
	if c.DryRun {
		verb = "Would erase"
	}
	return term.print(erased, func(p *page) { describeErased(p, verb, erased) })
}

func (c eraseCommand) erase(ctx context.Context, a *admin.Admin, term *terminal, dryRun bool) (admin.Erased, error) {
	_, stop := term.progress("Reading every row", 0)
	defer stop()
	erased, err := a.Erase(ctx, admin.Erasure{Tenant: string(c.Tenant), Caller: string(c.Caller), DryRun: dryRun})
	if err != nil && !dryRun && erased != (admin.Erased{}) {
		err = fmt.Errorf("stopped part of the way, so run it again: %w", err)
	}
	return erased, err
}

func describeErased(p *page, verb string, e admin.Erased) {
	p.line("%s the replies of %s, %s, %s and the state of %s.", verb, display.Plural(e.Replies, "claim"),
		display.Plural(e.Messages, "waiting message"), display.Plural(e.DeadLetters, "dead letter"), display.Plural(e.Sagas, "ended saga"))
	if e.UnderWay > 0 {
		p.line("Under way, and left: %s. Erase again once those calls, messages and sagas have ended.", display.Count(e.UnderWay))
	}
}
