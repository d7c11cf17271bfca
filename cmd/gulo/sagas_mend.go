package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/display"
)

type sagasAbort struct {
	oneSaga
	Reason string `default:"an operator aborted it" help:"What its history is to say."`
}

func (c sagasAbort) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	detail, err := c.read(ctx, a)
	if err == nil && detail.Status == admin.SagaRunning {
		err = term.confirm(ctx, func(p *page) {
			if len(detail.Undos) > 0 {
				p.line("It will send %s.", strings.Join(detail.Undos, ", then "))
			}
			p.line("Abort the instance %s of %s?", detail.ID, detail.Saga)
		})
	}
	if err == nil {
		err = a.AbortSaga(ctx, detail.SagaRef, c.Reason)
	}
	if err == nil {
		detail, err = c.read(ctx, a)
	}
	if err != nil {
		return err
	}
	return term.print(detail.SagaInstance, func(p *page) {
		p.line("The instance %s of %s is %s.", detail.ID, detail.Saga, statusOf(detail.SagaInstance))
		if detail.Stuck {
			p.line("No undo is sent while one of its commands is a dead letter: see gulo sagas replay and gulo sagas skip.")
		}
	})
}

// sagaTroubles selects among an instance's troubles.
type sagaTroubles struct {
	oneSaga
	Letter []positive `placeholder:"ID" help:"Only these dead letters. The default is all that gulo sagas show lists."`
}

// confirmed returns the letters that the operator has seen and agreed to.
func (c sagaTroubles) confirmed(ctx context.Context, a *admin.Admin, term *terminal, question string, discardedToo bool) (admin.SagaRef, []int64, error) {
	detail, err := c.read(ctx, a)
	if err != nil {
		return detail.SagaRef, nil, err
	}
	for _, letter := range c.Letter {
		if !slices.ContainsFunc(detail.Troubles, func(t admin.SagaTrouble) bool { return t.LetterID == int64(letter) }) {
			return detail.SagaRef, nil, fmt.Errorf("dead letter %d was %w among the instance's troubles", letter, admin.ErrNotFound)
		}
	}
	chosen := slices.DeleteFunc(detail.Troubles, func(t admin.SagaTrouble) bool {
		return (len(c.Letter) > 0 && !slices.Contains(c.Letter, positive(t.LetterID))) || (t.Discarded && !discardedToo)
	})
	switch {
	case !detail.Stuck:
		return detail.SagaRef, nil, fmt.Errorf("a dead letter was %w: the instance is not stuck", admin.ErrNotFound)
	case len(chosen) == 0:
		return detail.SagaRef, nil, fmt.Errorf("a dead letter was %w: one that was discarded can only be skipped", admin.ErrNotFound)
	}
	err = term.confirm(ctx, func(p *page) {
		describeTroubles(p, chosen)
		p.line(question, display.Plural(len(chosen), "dead letter"))
	})
	return detail.SagaRef, each(chosen, func(t admin.SagaTrouble) int64 { return t.LetterID }), err
}

type sagasReplay struct{ sagaTroubles }

func (c sagasReplay) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	_, letters, err := c.confirmed(ctx, a, term, "Replay %s?", false)
	if err != nil {
		return err
	}
	replayed, err := a.ReplayDead(ctx, durability.DeadFilter{IDs: letters}, nil)
	if err != nil {
		return err
	}
	defer noteExpired(ctx, a, term, durability.DeadFilter{IDs: letters})
	return term.print(map[string]int{"replayed": replayed}, func(p *page) { p.line("Replayed %s.", display.Plural(replayed, "dead letter")) })
}

type sagasSkip struct{ sagaTroubles }

func (c sagasSkip) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	ref, letters, err := c.confirmed(ctx, a, term, "Delete %s for good, and let the instance go on?", true)
	if err == nil {
		err = a.SkipSagaLetters(ctx, ref, letters...)
	}
	if err != nil {
		return err
	}
	return term.print(map[string]int{"skipped": len(letters)}, func(p *page) { p.line("Skipped %s.", display.Plural(len(letters), "dead letter")) })
}
