package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// testdata/release1.json holds what the first release's command answered: never write it again.
func TestScriptsForTheFirstReleaseGetTheSameAnswers(t *testing.T) {
	t.Parallel()
	stored, err := os.ReadFile("../../test/system/testdata/format1/sqlite.sqlite3")
	require.NoError(t, err)
	recorded, err := os.ReadFile("testdata/release1.json")
	require.NoError(t, err)
	var calls []struct {
		Args   string
		Exit   int
		Output any
	}
	require.NoError(t, json.Unmarshal(recorded, &calls))
	require.NotEmpty(t, calls)

	for _, call := range calls {
		s := site{T: t, env: []string{"GULO_DATABASE_URL=copy.db", "TZ=UTC"}}
		command, errs := s.command(strings.Fields(call.Args+" --json")...), new(bytes.Buffer)
		command.Dir, command.Stderr = t.TempDir(), errs
		require.NoError(t, os.WriteFile(filepath.Join(command.Dir, "copy.db"), stored, 0o600))
		out, err := command.Output()
		require.Equal(t, call.Exit, command.ProcessState.ExitCode(), "gulo %s: %v\n%s", call.Args, err, errs)
		var got any
		if len(out) > 0 {
			require.NoError(t, json.Unmarshal(out, &got))
		}
		assert.True(t, includes(got, call.Output), "gulo %s printed %s, and the first release %v", call.Args, out, call.Output)
	}
}

// includes allows got more members and elements than want. A "*" stands for a value that changes with the time or the schema.
func includes(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		members, ok := got.(map[string]any)
		for name, value := range want {
			member, found := members[name]
			ok = ok && found && includes(member, value)
		}
		return ok
	case []any:
		elements, ok := got.([]any)
		for _, value := range want {
			ok = ok && slices.ContainsFunc(elements, func(element any) bool { return includes(element, value) })
		}
		return ok && (len(want) > 0 || len(elements) == 0)
	}
	return want == "*" || got == want
}
