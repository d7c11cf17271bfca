package main

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const code = "package a\n\nfunc f() {\n\t// snippet:start outer\n\tif ok {\n\t\t// snippet:start inner\n\t\tg()\n\t\t// snippet:end\n\t}\n\t// snippet:end\n}\n"

var sources = fstest.MapFS{
	"a.go":    {Data: []byte(code)},
	"open.go": {Data: []byte("// snippet:start x\n")},
}

func block(source, body string) string {
	return "<!-- snippet: " + source + " -->\n```go\n" + body + "```\n"
}

func TestBlocksAreCutFromTheirRegions(t *testing.T) {
	for source, want := range map[string]string{
		"a.go#inner": "g()\n",
		"a.go#outer": "if ok {\n\tg()\n}\n",
		"a.go":       "package a\n\nfunc f() {\n\tif ok {\n\t\tg()\n\t}\n}\n",
	} {
		got, err := refresh(sources, "p.md", block(source, "stale\n"))
		require.NoError(t, err)
		assert.Equal(t, block(source, want), got)
	}
}

func TestOtherBlocksAreLeftAlone(t *testing.T) {
	page := "````markdown\n" + block("missing.go", "x\n") + "````\n```sh\nls\n```\n"
	got, err := refresh(sources, "p.md", page)
	require.NoError(t, err)
	assert.Equal(t, page, got)
}

func TestABlockThatCannotBeCutIsNamedAndKept(t *testing.T) {
	for page, want := range map[string]string{
		"text\n```go\nx\n```\n":   "p.md:2: a Go block needs",
		"```go\nx\n":              "never closed",
		block("a.go#gone", "x\n"): `no region is named "gone"`,
		block("open.go#x", "x\n"): "has no // snippet:end",
		block("gone.go", "x\n"):   "gone.go",
	} {
		got, err := refresh(sources, "p.md", page)
		require.ErrorContains(t, err, want)
		assert.Equal(t, page, got)
	}
}

func TestCheckFailsUntilThePageIsRefreshed(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.CopyFS(".", sources))
	require.NoError(t, os.WriteFile("README.md", []byte(strings.Repeat(block("a.go#inner", ""), 2)), 0o644))

	require.ErrorContains(t, run(nil, true), "README.md: a Go block is out of date")
	require.Error(t, run(nil, true), "a check must not rewrite the page")
	require.NoError(t, run(nil, false))
	require.NoError(t, run(nil, true))
}
