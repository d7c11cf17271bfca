package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/display"
)

const (
	// errorWidth is how much of an error a table shows.
	errorWidth = 80
	// groupsInQuestion is how many kinds of failure are shown before a change.
	groupsInQuestion = 5
)

type deadCommand struct {
	List    deadList    `cmd:"" help:"List dead letters with their reasons, newest first."`
	Show    deadShow    `cmd:"" help:"Show one dead letter, with its envelope and body."`
	Replay  deadReplay  `cmd:"" help:"Put dead letters back on their queues, with no attempts spent."`
	Discard deadDiscard `cmd:"" help:"Delete dead letters for good."`
}

type deadFilter struct {
	Queue   name    `placeholder:"NAME" help:"Only from this queue."`
	Message name    `placeholder:"NAME" help:"Only messages with this wire name."`
	Handler name    `placeholder:"NAME" help:"Only for this handler."`
	Reason  name    `placeholder:"REASON" help:"Only with this reason, such as ATTEMPTS_EXHAUSTED."`
	Error   name    `placeholder:"TEXT" help:"Only where the error contains this text."`
	Cause   name    `placeholder:"ID" help:"Only those of this cause, as gulo dead list --causes names it."`
	Since   instant `placeholder:"WHEN" help:"Only those that died since then: an age such as 2h, a UTC date or an RFC 3339 time."`
	Until   instant `placeholder:"WHEN" help:"Only those that died before then."`
}

func (f deadFilter) stored() durability.DeadFilter {
	return durability.DeadFilter{
		Queue: string(f.Queue), Name: string(f.Message), Handler: string(f.Handler), Reason: string(f.Reason),
		ErrorContains: string(f.Error), Cause: string(f.Cause), Since: f.Since.at, Until: f.Until.at,
	}
}

type deadList struct {
	deadFilter
	Causes bool     `xor:"count" help:"Count them by cause instead, largest first."`
	Group  bool     `xor:"count" help:"Count them by their whole errors instead, largest group first."`
	Limit  positive `default:"50" help:"Show at most this many."`
	Before positive `placeholder:"ID" help:"Only lower ids, for the next page."`
}

func (c deadList) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	filter := c.stored()
	filter.BeforeID = int64(c.Before)
	if c.Causes {
		causes, err := a.DeadCauses(ctx, filter, int(c.Limit))
		if err != nil {
			return err
		}
		return term.print(append([]admin.DeadCause{}, causes...), func(p *page) { describeCauses(p, causes) })
	}
	if c.Group {
		groups, err := a.DeadGroups(ctx, filter, int(c.Limit))
		if err != nil {
			return err
		}
		return term.print(append([]durability.DeadGroup{}, groups...), func(p *page) { describeGroups(p, groups) })
	}

	found, err := a.DeadLetters(ctx, filter, int(c.Limit))
	if err != nil {
		return err
	}
	if found.NextBeforeID != 0 {
		defer term.note("There are more: add --before %d.", found.NextBeforeID)
	}
	return term.print(each(found.Letters, letterJSONOf), func(p *page) { describeLetters(p, found.Letters) })
}

func describeLetters(p *page, letters []admin.DeadLetter) {
	deadTable(p, []string{"ID", "DIED", "QUEUE", "HANDLER", "ATTEMPTS", "REASON", "ERROR"}, each(letters, func(l admin.DeadLetter) []string {
		return []string{
			fmt.Sprint(l.ID), display.Relative(l.DiedAt), l.Queue, cmp.Or(l.Handler, l.Name),
			fmt.Sprint(l.Attempts), l.Reason, display.Clip(errorWidth, l.Error),
		}
	}))
}

func describeGroups(p *page, groups []durability.DeadGroup) {
	deadTable(p, []string{"COUNT", "LAST", "QUEUE", "HANDLER", "REASON", "ERROR"}, each(groups, func(g durability.DeadGroup) []string {
		return []string{display.Count(g.Count), display.Relative(g.LastDiedAt), g.Queue, cmp.Or(g.Handler, g.Name), g.Reason, display.Clip(errorWidth, g.Error)}
	}))
}

func describeCauses(p *page, causes []admin.DeadCause) {
	deadTable(p, []string{"COUNT", "LAST", "QUEUE", "HANDLER", "REASON", "CAUSE", "ERROR"}, each(causes, func(c admin.DeadCause) []string {
		return []string{display.Count(c.Count), display.Relative(c.LastDiedAt), c.Queue, cmp.Or(c.Handler, c.Name), c.Reason, c.ID, display.Clip(errorWidth, c.Error)}
	}))
	if len(causes) > 0 && causes[0].AtLeast {
		p.line("Only the newest 50,000 letters were counted.")
	}
}

func deadTable(p *page, heading []string, rows [][]string) {
	if len(rows) == 0 {
		p.line("No dead letter matches.")
		return
	}
	p.table(slices.Insert(rows, 0, heading))
}

type deadChoice struct {
	IDs []positive `arg:"" optional:"" name:"id" help:"The dead letters' ids."`
	deadFilter
	All bool `help:"Take every dead letter, where there is no id or filter."`
}

type deadReplay struct{ deadChoice }

func (c deadReplay) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	return c.change(ctx, a, term, deadChange{
		question: "Replay %s?", doing: "Replaying", done: "replayed", result: "Replayed %s.", apply: a.ReplayDead,
	})
}

type deadDiscard struct{ deadChoice }

func (c deadDiscard) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	return c.change(ctx, a, term, deadChange{
		question: "Discard %s for good?", doing: "Discarding", done: "discarded", result: "Discarded %s.", apply: a.DiscardDead,
	})
}

// deadChange is what tells replaying from discarding. Its sentences take a count of dead letters.
type deadChange struct {
	question, doing, done, result string
	apply                         func(context.Context, durability.DeadFilter, func(int)) (int, error)
}

func (c deadChoice) change(ctx context.Context, a *admin.Admin, term *terminal, change deadChange) error {
	selected, err := c.choose(ctx, a)
	if err != nil {
		return err
	}
	done := 0
	if selected.Count > 0 {
		if err := confirmDead(ctx, a, term, selected, change.question); err != nil {
			return err
		}
		update, stop := term.progress(change.doing, selected.Count)
		done, err = change.apply(ctx, selected.Filter, update)
		stop()
	}
	count := display.Plural(done, "dead letter")
	if err != nil {
		return fmt.Errorf("stopped after %s: %w", count, err)
	}
	if done < selected.Count || selected.AtLeast {
		defer noteExpired(ctx, a, term, selected.Filter)
	}
	return term.print(map[string]int{change.done: done}, func(p *page) { p.line(change.result, count) })
}

func noteExpired(ctx context.Context, a *admin.Admin, term *terminal, changed durability.DeadFilter) {
	left, _ := a.SelectDead(ctx, changed) // the change stands, whether or not this is known
	if left.Count > 0 {
		term.note("Left %s: one that has expired is not replayed.", display.Plural(left.Count, "dead letter"))
	}
}

func (c deadChoice) choose(ctx context.Context, a *admin.Admin) (admin.DeadSelection, error) {
	filter := c.stored()
	for _, id := range slices.Compact(slices.Sorted(slices.Values(c.IDs))) {
		filter.IDs = append(filter.IDs, int64(id))
	}
	if filter.IDs == nil && c.deadFilter == (deadFilter{}) && !c.All {
		return admin.DeadSelection{}, usage("say which dead letters: give ids, a filter such as --queue, or --all")
	}
	selected, err := a.SelectDead(ctx, filter)
	if err == nil && !selected.AtLeast && selected.Count < len(filter.IDs) {
		err = fmt.Errorf("nothing was changed: %d of %s %w", len(filter.IDs)-selected.Count, display.Plural(len(filter.IDs), "id"), admin.ErrNotFound)
	}
	return selected, err
}

func confirmDead(ctx context.Context, a *admin.Admin, term *terminal, selected admin.DeadSelection, question string) error {
	if term.yes {
		return nil // and spare the store a query
	}
	groups, err := a.DeadCauses(ctx, selected.Filter, groupsInQuestion+1)
	if err != nil {
		return err
	}
	return term.confirm(ctx, func(p *page) {
		if describeCauses(p, groups[:min(len(groups), groupsInQuestion)]); len(groups) > groupsInQuestion {
			p.line("… and smaller groups")
		}
		count := display.Plural(selected.Count, "dead letter")
		if selected.AtLeast {
			count = "at least " + count
		}
		p.line("")
		p.line(question, count)
	})
}
