// Command snippets keeps the Go blocks of the documentation equal to the
// compiled code that they are cut from. `make snippets` builds it and runs it
// from the repository's root:
//
//	bin/snippets [-check] [PAGE...]
//
// CONTRIBUTING.md describes the markers.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
)

func main() {
	check := flag.Bool("check", false, "report stale blocks instead of rewriting them")
	flag.Parse()
	if err := run(flag.Args(), *check); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(pages []string, check bool) error {
	root := os.DirFS(".")
	if len(pages) == 0 {
		for _, pattern := range []string{"README.md", "CONTRIBUTING.md", "docs/*.md"} {
			matches, err := fs.Glob(root, pattern)
			if err != nil {
				return err
			}
			pages = append(pages, matches...)
		}
	}
	var problems []error
	for _, page := range pages {
		problems = append(problems, update(root, page, check))
	}
	return errors.Join(problems...)
}

func update(root fs.FS, page string, check bool) error {
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	fresh, err := refresh(root, page, string(text))
	switch {
	case fresh == string(text):
		return err
	case check:
		return errors.Join(err, fmt.Errorf("%s: a Go block is out of date; run: make snippets", page))
	default:
		return errors.Join(err, os.WriteFile(page, []byte(fresh), 0o644))
	}
}
