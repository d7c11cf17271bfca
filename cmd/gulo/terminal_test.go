package main

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/dedup"
)

// person answers a question, and lets something happen first.
type person struct {
	meanwhile func()
	answer    string
}

func (p person) Read(into []byte) (int, error) {
	if p.meanwhile != nil {
		p.meanwhile()
	}
	return copy(into, p.answer), io.EOF
}

// attend runs the command in this process, as if at a terminal.
func (s site) attend(p person, args ...string) (code int, asked string) {
	var errs bytes.Buffer
	_, path, _ := strings.Cut(s.env[0], "=")
	code = run(s.Context(), append(args, "--database", path, "--claims="), &terminal{in: p, out: io.Discard, err: &errs, attended: true})
	return code, errs.String()
}

func TestOnlyAYesConfirms(t *testing.T) {
	t.Parallel()
	s := onSQLite(t).migrated()
	s.bury("mail", "refused", "{}")
	for _, answer := range []string{"", "\n", "n\n", "yikes\n"} {
		code, asked := s.attend(person{answer: answer}, "dead", "discard", "1")
		assert.Equal(t, exitDeclined, code, "%q", answer)
		assert.Regexp(t, `(?s)refused.*Discard 1 dead letter for good\? \[y/N\]`, asked)
	}
	assert.Len(t, s.deadIDs(), 1)

	code, _ := s.attend(person{answer: "Y\n"}, "dead", "discard", "1")
	assert.Zero(t, code)
	assert.Empty(t, s.deadIDs())
}

func TestAYesDoesNotCoverWhatDiedDuringTheQuestion(t *testing.T) {
	t.Parallel()
	s := onSQLite(t).migrated()
	s.bury("mail", "refused", "{}")
	code, _ := s.attend(person{func() { s.bury("mail", "refused", "{}") }, "y\n"}, "dead", "discard", "--all")
	assert.Zero(t, code)
	assert.Equal(t, []int64{2}, s.deadIDs())
}

func TestAYesDoesNotReleaseAClaimThatFinishedDuringTheQuestion(t *testing.T) {
	t.Parallel()
	s := onSQLite(t).migrated()
	id := s.claim("k-1", "ann", dedup.StateRunning, time.Hour)
	finish := func() { s.write(dedup.Change{Action: dedup.ActionSettle, ID: id, Token: 1, State: dedup.StateDone}) }
	code, asked := s.attend(person{finish, "y\n"}, "keys", "release", "k-1")
	assert.Equal(t, exitDeclined, code)
	assert.Contains(t, asked, "has changed since you saw it, and is now done")
	assert.Equal(t, map[string]dedup.State{"ann": dedup.StateDone}, s.states("k-1"))
}

func TestOnlyLongWorkShowsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var errs bytes.Buffer
		term := &terminal{err: &errs}
		_, stop := term.progress("Migrating", 0)
		stop()
		update, stop := term.progress("Replaying", 5000)
		update(1500)
		time.Sleep(3 * time.Second)
		stop()
		assert.Equal(t, "Replaying… 1,500 of 5,000 (2s)\n", errs.String())
	})
}
