package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/gulobus/gulo/internal/display"
)

const progressInterval = 2 * time.Second

var errDeclined = errors.New("nothing was changed")

// terminal is the only way out for stored text, and escapes it. Results go to
// out, and questions, notes and progress to err.
type terminal struct {
	in       io.Reader
	out, err io.Writer
	// attended says that a person can answer on in.
	attended  bool
	json, yes bool
}

// print writes value with --json, and otherwise what describe puts on the page.
func (t *terminal) print(value any, describe func(*page)) error {
	var p page
	if !t.json {
		describe(&p)
	} else if err := p.json(value); err != nil {
		return err
	}
	_, err := p.text.WriteTo(t.out)
	return err
}

// note tells the person something that is no part of the result.
func (t *terminal) note(format string, args ...any) {
	fmt.Fprintln(t.err, display.Line(fmt.Sprintf(format, args...)))
}

// confirm shows the question that ask puts on the page, and returns errDeclined unless the answer is yes.
func (t *terminal) confirm(ctx context.Context, ask func(*page)) error {
	if t.yes {
		return nil
	}
	var question page
	ask(&question)
	fmt.Fprint(t.err, strings.TrimSuffix(question.text.String(), "\n"))
	if !t.attended {
		fmt.Fprintln(t.err)
		return fmt.Errorf("%w: there is no terminal to answer on, so pass --yes", errDeclined)
	}
	fmt.Fprint(t.err, " [y/N] ")
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(t.in).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
		fmt.Fprintln(t.err)
	}
	return errDeclined
}

// progress reports on work every few seconds until stop is called, so quick work says nothing. total may be 0.
func (t *terminal) progress(doing string, total int) (update func(done int), stop func()) {
	var (
		done     atomic.Int64
		reporter sync.WaitGroup
	)
	start, stopped := time.Now(), make(chan struct{})
	reporter.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(progressInterval):
			}
			count := ""
			if n := int(done.Load()); n > 0 {
				count = " " + display.Count(n)
				if n <= total {
					count += " of " + display.Count(total)
				}
			}
			t.note("%s…%s (%s)", doing, count, display.Span(time.Since(start)))
		}
	})
	return func(n int) { done.Store(int64(n)) }, func() {
		close(stopped)
		reporter.Wait()
	}
}

// page is text in which nothing can steer a terminal.
type page struct{ text bytes.Buffer }

func (p *page) line(format string, args ...any) {
	p.text.WriteString(display.Line(fmt.Sprintf(format, args...)) + "\n")
}

// block writes text that has lines of its own.
func (p *page) block(text string) { p.text.WriteString(display.Lines(text) + "\n") }

func (p *page) table(rows [][]string) {
	columns := tabwriter.NewWriter(&p.text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = display.Line(cell)
			if cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush() // a buffer takes everything
}

// json also escapes the hidden characters that JSON allows in a string.
func (p *page) json(value any) error {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r != '\n' && display.Hidden(r) {
			fmt.Fprintf(&p.text, `\u%04x`, r)
		} else {
			p.text.WriteRune(r)
		}
	}
	return nil
}

// moment words a time both exactly and as a distance.
func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return display.Time(t) + " (" + display.Relative(t) + ")"
}

// each converts a list. The result is never nil, so that JSON shows [] for none.
func each[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}
