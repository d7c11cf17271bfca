package main

import (
	"context"
	"fmt"

	"github.com/gulobus/gulo/admin"
)

type searchCommand struct {
	Text  string   `arg:"" help:"A key, message id, correlation id, ticket, group or saga id."`
	Limit positive `default:"20" help:"Show at most this many of each kind."`
}

type findingsJSON struct {
	Sagas       []admin.SagaInstance  `json:"sagas"`
	DeadLetters []letterJSON          `json:"dead_letters"`
	Messages    []admin.QueuedMessage `json:"messages"`
	Claims      []claimJSON           `json:"claims"`
}

func (c searchCommand) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	found, err := a.Search(ctx, c.Text, int(c.Limit))
	if err != nil {
		return err
	}
	if found.Empty() {
		return fmt.Errorf("that key or id was %w: a message is no longer stored once it is handled, nor a key once its window has ended, "+
			"and a key in the body of a message that has not run yet is not searched", admin.ErrNotFound)
	}
	if found.More {
		defer term.note("There are more: raise --limit.")
	}
	shown := findingsJSON{
		Sagas: append([]admin.SagaInstance{}, found.Sagas...), DeadLetters: each(found.Letters, letterJSONOf),
		Messages: append([]admin.QueuedMessage{}, found.Messages...), Claims: each(found.Claims, claimJSONOf),
	}
	return term.print(shown, func(p *page) {
		section(p, "Sagas", found.Sagas, describeSagas)
		section(p, "Dead letters", found.Letters, describeLetters)
		section(p, "Queued messages", found.Messages, describeMessages)
		section(p, "Claims", found.Claims, describeClaims)
	})
}

// section leaves out an empty list.
func section[T any](p *page, title string, list []T, describe func(*page, []T)) {
	if len(list) == 0 {
		return
	}
	if p.text.Len() > 0 {
		p.line("")
	}
	p.line("%s:", title)
	describe(p, list)
}
