package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func TestAMissingFileIsCreatedOnlyByMigrateUp(t *testing.T) {
	t.Parallel()
	s, dir := site{T: t}, t.TempDir()
	path := filepath.Join(dir, "typo.db")
	for _, args := range [][]string{{"status"}, {"migrate", "status"}, {"console"}} {
		assert.Contains(t, s.fails(exitFailed, append(args, "--database", path)...), "no such file")
	}
	assert.Contains(t, s.says("migrate", "sql", "--database", path), "CREATE TABLE IF NOT EXISTS gulo_claims (")
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, files)

	s.says("migrate", "up", "--database", "sqlite:"+path)
	assert.FileExists(t, path)
}

func TestWithoutAStoreTheCommandSaysHowToNameOne(t *testing.T) {
	t.Parallel()
	s := site{T: t}
	assert.Contains(t, s.fails(exitUsage, "status"), "GULO_DATABASE_URL")
	assert.Contains(t, s.says(), "keys find")
	assert.Contains(t, s.says("migrate", "sql", "--dialect", "postgres", "--schema", "shop"), `"shop".claims`)
}

func TestAPasswordIsNeverPrinted(t *testing.T) {
	t.Parallel()
	s, addr := site{T: t}, testenv.Redis(t)
	refusing := testenv.Proxy(t, addr)
	refusing.Refuse()
	for _, test := range []struct {
		code int
		args []string
	}{
		{exitFailed, []string{"-d", "postgres://ann:hunter2@" + refusing.Addr() + "/shop"}},
		{exitFailed, []string{"-d", "redis://ann:hunter2@" + addr}},
		{exitUsage, []string{"-d", "postgres://" + addr + "/shop?password=hunter2&sslmode=odd"}},
		{exitUsage, []string{"-d", "postgres://ann:hunter2/x@" + addr}},
		{exitUsage, []string{"-d", "postgres://ann:x@" + addr + "/hunter2@" + addr}},
		{exitUsage, []string{"-d", "postgres://" + addr + "?hunter2=x@" + addr}},
		{exitUsage, []string{"-d", "redis://:hunter2#x@" + addr}},
		{exitUsage, []string{"-d", "postgress://ann:hunter2@" + addr}},
		{exitUsage, []string{"-d", "ann:hunter2@" + addr}},
		{exitUsage, []string{"-d", "dbname=shop password=hunter2"}},
		{exitUsage, []string{"postgres://ann:x@hunter2@" + addr}},
		{exitUsage, []string{"postgres://" + addr + "?password=hunter2"}},
	} {
		assert.NotContains(t, s.fails(test.code, append(test.args, "status")...), "hunter2")
	}
}
