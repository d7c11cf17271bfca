package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

const (
	startMarker = "// snippet:start "
	endMarker   = "// snippet:end"
)

// cut returns the lines that source, "file.go" or "file.go#region", names.
func cut(root fs.FS, source string) ([]string, error) {
	if source == "" {
		return nil, errors.New("a Go block needs <!-- snippet: path/to/file.go#name --> before it")
	}
	file, name, _ := strings.Cut(source, "#")
	if !strings.HasSuffix(file, ".go") {
		return nil, fmt.Errorf("%s is not a Go file", file)
	}
	text, err := fs.ReadFile(root, file)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(string(text), "\n")
	if name != "" {
		if lines, err = region(lines, name); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
	}
	lines = slices.DeleteFunc(lines, func(line string) bool { return nesting(line) != 0 })
	// Markers leave blank lines behind at either end, and doubled ones between.
	lines = slices.CompactFunc(lines, func(a, b string) bool { return a == "" && b == "" })
	return strings.Split(strings.Trim(strings.Join(lines, "\n"), "\n"), "\n"), nil
}

func region(lines []string, name string) ([]string, error) {
	starts := func(line string) bool { return strings.TrimSpace(line) == startMarker+name }
	start := slices.IndexFunc(lines, starts)
	if start < 0 {
		return nil, fmt.Errorf("no region is named %q", name)
	}
	if slices.ContainsFunc(lines[start+1:], starts) {
		return nil, fmt.Errorf("two regions are named %q", name)
	}
	depth := 0
	for i := start; i < len(lines); i++ {
		if depth += nesting(lines[i]); depth == 0 {
			return lines[start+1 : i], nil
		}
	}
	return nil, fmt.Errorf("region %q has no %s", name, endMarker)
}

// nesting is 1 for a line that starts a region, and -1 for one that ends it.
func nesting(line string) int {
	switch line = strings.TrimSpace(line); {
	case strings.HasPrefix(line, startMarker):
		return 1
	case strings.HasPrefix(line, endMarker):
		return -1
	default:
		return 0
	}
}

// reindent replaces the tabs that all lines start with by indent.
func reindent(lines []string, indent string) []string {
	shared := -1
	for _, line := range lines {
		if tabs := len(line) - len(strings.TrimLeft(line, "\t")); line != "" && (shared < 0 || tabs < shared) {
			shared = tabs
		}
	}
	out := make([]string, len(lines))
	for i, line := range lines {
		if line != "" {
			out[i] = indent + line[shared:]
		}
	}
	return out
}
