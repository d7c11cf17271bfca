package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/display"
)

type auditCommand struct {
	Limit  positive `default:"50" help:"Show at most this many."`
	Before positive `placeholder:"ID" help:"Only lower ids, for the next page."`
}

func (c auditCommand) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	changes, err := a.Audit(ctx, int64(c.Before), int(c.Limit))
	if err != nil {
		return err
	}
	if len(changes) == int(c.Limit) {
		defer term.note("There may be more: add --before %d.", changes[len(changes)-1].ID)
	}
	return term.print(changes, func(p *page) {
		if len(changes) == 0 {
			p.line("No operator has changed anything.")
			return
		}
		p.table(slices.Insert(each(changes, func(c admin.AuditRecord) []string {
			count := "unfinished"
			if c.Finished {
				count = display.Count(c.Count)
			}
			return []string{fmt.Sprint(c.ID), display.Time(c.At), c.Operator, c.Action, count, c.Subject, display.Clip(errorWidth, c.Error)}
		}), 0, []string{"ID", "WHEN", "WHO", "ACTION", "CHANGED", "WHAT", "ERROR"}))
	})
}
