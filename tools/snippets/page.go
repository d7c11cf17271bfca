package main

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
)

var (
	markerLine = regexp.MustCompile(`^\s*<!--\s*snippet:\s*(\S+)\s*-->\s*$`)
	fenceLine  = regexp.MustCompile("^(\\s*)(`{3,}|~{3,})\\s*([^`\\s]*)[^`]*$")
)

// refresh returns text with every Go block cut afresh from root. A block that
// it cannot cut stays as it is, and is named in the error.
func refresh(root fs.FS, page, text string) (string, error) {
	var (
		out      []string
		problems []error
		source   string // named by the last line that was not blank
	)
	lines := strings.Split(text, "\n")
	for i := 0; i < len(lines); i++ {
		out = append(out, lines[i])
		fence := fenceLine.FindStringSubmatch(lines[i])
		if fence == nil {
			if marker := markerLine.FindStringSubmatch(lines[i]); marker != nil {
				source = marker[1]
			} else if strings.TrimSpace(lines[i]) != "" {
				source = ""
			}
			continue
		}

		indent, delimiter, language := fence[1], fence[2], strings.ToLower(fence[3])
		length := slices.IndexFunc(lines[i+1:], func(line string) bool {
			line = strings.TrimSpace(line)
			return strings.HasPrefix(line, delimiter) && strings.Trim(line, delimiter[:1]) == ""
		})
		if length < 0 {
			return text, fmt.Errorf("%s:%d: the block is never closed", page, i+1)
		}
		body := lines[i+1 : i+1+length]
		if language == "go" || language == "golang" {
			if code, err := cut(root, source); err != nil {
				problems = append(problems, fmt.Errorf("%s:%d: %w", page, i+1, err))
			} else {
				body = reindent(code, indent)
			}
		}
		i += length + 1
		out = append(append(out, body...), lines[i])
		source = ""
	}
	return strings.Join(out, "\n"), errors.Join(problems...)
}
