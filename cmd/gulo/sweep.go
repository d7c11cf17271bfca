package main

import (
	"context"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/display"
)

type sweepCommand struct{}

// Run does not ask, since it deletes only what any instance would on its timer.
func (sweepCommand) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	update, stop := term.progress("Sweeping", 0)
	swept, err := a.Sweep(ctx, update)
	stop()
	if err != nil {
		return err
	}
	return term.print(swept, func(p *page) {
		p.line("Swept %s and %s.", display.Plural(swept.Claims, "expired claim"), display.Plural(swept.Envelopes, "other row"))
	})
}
