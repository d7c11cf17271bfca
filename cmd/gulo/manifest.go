package main

import (
	"context"
	"fmt"
	"time"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/display"
)

type manifestCommand struct{}

func (manifestCommand) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	served, err := a.Manifest(ctx)
	if err != nil {
		return err
	}
	return term.print(served, func(p *page) {
		if len(served.Operations) == 0 {
			p.line("No instance has recorded an operation in this store yet.")
			return
		}
		rows := [][]string{{"OPERATION", "KIND", "POLICY", "GUARANTEE"}}
		for _, operation := range served.Operations {
			policy := ""
			if operation.Policy != nil {
				policy = fmt.Sprintf("%s for %s", operation.Policy.Kind, display.Span(time.Duration(operation.Policy.Window)))
			}
			rows = append(rows, []string{operation.Name, string(operation.Kind), policy, string(operation.Guarantee)})
		}
		p.table(rows)
	})
}
