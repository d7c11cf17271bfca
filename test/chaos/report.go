package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/test/chaos/ledger"
)

// showProgress prints a line now and then, until the result is called.
func (l *load) showProgress(ctx context.Context) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for began := time.Now(); pause.For(ctx, 30*time.Second); {
			queued := "the database does not answer"
			left, err := l.backlog(ctx)
			if err == nil {
				queued = fmt.Sprint(left.Ready+left.Running+left.Scheduled, " messages queued")
			}
			fmt.Fprintf(os.Stderr, "%s: %d of %d keys, %d of %d faults, %s\n",
				time.Since(began).Round(time.Second), l.finished.Load(), l.keys, l.faultsStruck(), l.faults, queued)
		}
	}()
	return stop
}

func (l *load) faultsStruck() (total int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, count := range l.struck {
		total += count
	}
	return total
}

// report is the outcome of a run that reached its end.
type report struct {
	*load
	books ledger.Books
	flaws ledger.Flaws
	took  time.Duration
}

// verdict fails if the run did not keep what its kind of store and handler promise.
func (r *report) verdict() error {
	broken := maps.Clone(r.flaws)
	if r.unsealed && len(broken[ledger.Doubled]) == 0 {
		return errors.New("unsealed handlers were killed and no doubled effect was found, so the rig proves nothing")
	}
	if r.unsealed || r.onRedis {
		// Without a seal a key may run again, and so reply anew, unless it is AtMostOnce.
		for _, flaw := range []ledger.Flaw{ledger.Doubled, ledger.UnequalReplies} {
			broken[flaw] = r.atMostOnceAmong(broken[flaw])
			if len(broken[flaw]) == 0 {
				delete(broken, flaw)
			}
		}
	}
	return broken.Err()
}

func (r *report) atMostOnceAmong(keys []string) []string {
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		number, _ := strconv.ParseInt(strings.TrimPrefix(key, keyPrefix), 10, 64)
		return r.job(number).guard != atMostOnce
	})
}

func (r *report) print(w io.Writer) {
	row := func(count int, what string) { fmt.Fprintf(w, "%9d  %s\n", count, what) }
	row(int(r.finished.Load()), "keys, in "+r.took.Round(time.Second).String())
	for _, guard := range slices.Sorted(maps.Keys(r.guarded)) {
		fmt.Fprintf(w, "%15d  to %s\n", r.guarded[guard], guard)
	}
	row(int(r.attempts.Load()), "calls")
	row(int(r.stored.Load()), "repeats answered from the store")
	row(len(r.remembered), "finished keys sent again after the last fault")
	row(int(r.vague.Load()), "OUTCOME_UNKNOWN answers under AtMostOnce")
	row(int(r.replyless.Load()), "REPLY_UNAVAILABLE answers from the sealing route")
	row(len(r.books.FollowUps), "outbox messages handled")
	if r.deploys {
		row(r.rollout.replayed, "of them replayed, after a rollback that outlasted the grace")
	}
	r.printCheckouts(w)
	row(r.faultsStruck(), "faults")
	for _, name := range slices.Sorted(maps.Keys(r.struck)) {
		fmt.Fprintf(w, "%15d  %s\n", r.struck[name], name)
	}
	row(len(r.flaws[ledger.Lost])+len(r.flaws[ledger.MessageLost]), "lost")
	row(len(r.flaws[ledger.Doubled])+len(r.flaws[ledger.MessageDoubled]), "doubled")
}

func (r *report) printCheckouts(w io.Writer) {
	if len(r.books.Checkouts) == 0 {
		return
	}
	var finished, undone, refunded int
	for _, c := range r.books.Checkouts {
		switch {
		case c.Finished:
			finished++
		case c.Undone && c.Made(ledger.Refunded):
			refunded++
		case c.Undone:
			undone++
		}
	}
	fmt.Fprintf(w, "%9d  checkouts\n%15d  finished\n%15d  undone before a payment\n%15d  undone, and a late payment refunded\n",
		len(r.books.Checkouts), finished, undone, refunded)
}
