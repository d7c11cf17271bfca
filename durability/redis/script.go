package redis

import (
	"context"
	_ "embed"
	"encoding/hex"
	"errors"
	"strconv"

	goredis "github.com/redis/go-redis/v9"

	"github.com/gulobus/gulo/dedup"
)

//go:embed claims.lua
var scriptSource string

var (
	script        = goredis.NewScript(scriptSource)
	keyPrefixSize = len(dedup.KeyPrefix(""))
)

// A call is one operation of claims.lua, named by its first argument.
type call struct {
	id   dedup.ID
	args []any
}

// indexKey names the list of one client key's claims. Its hash tag puts them all in one cluster slot.
func (s *Store) indexKey(keyPrefix []byte) string {
	return s.prefix + ":{" + hex.EncodeToString(keyPrefix) + "}"
}

func (s *Store) keys(id dedup.ID) []string {
	index := s.indexKey(id[:keyPrefixSize])
	return []string{index + ":" + hex.EncodeToString(id[keyPrefixSize:]), index}
}

// run makes the calls in one round trip to each node. Each result carries its own error.
func (s *Store) run(ctx context.Context, calls []call) []*goredis.Cmd {
	results := make([]*goredis.Cmd, len(calls))
	pipeline := s.client.Pipeline()
	for i, c := range calls {
		results[i] = script.EvalSha(ctx, pipeline, s.keys(c.id), c.args...)
	}
	_, _ = pipeline.Exec(ctx)

	// A node that is new or has restarted lacks the script, and ran nothing. EVAL teaches it.
	for i, c := range calls {
		if err := results[i].Err(); errors.Is(err, goredis.ErrNoScript) || goredis.HasErrorPrefix(err, "NOSCRIPT") {
			results[i] = script.Eval(ctx, pipeline, s.keys(c.id), c.args...)
		}
	}
	_, _ = pipeline.Exec(ctx)
	return results
}

// runOnce makes a call that go-redis must not send again when its answer is lost.
func (s *Store) runOnce(ctx context.Context, id dedup.ID, operation string) *goredis.Cmd {
	keys := s.keys(id)
	result := goredis.NewCmd(ctx, "eval", scriptSource, len(keys), keys[0], keys[1], operation)
	result.SetFirstKeyPos(3)
	result.SetErr(s.client.Process(ctx, unrepeatable{result}))
	return result
}

type unrepeatable struct{ *goredis.Cmd }

func (unrepeatable) NoRetry() bool { return true }

// fields is a result of the script. A field that is missing reads as zero.
type fields []any

func (f fields) text(i int) string {
	if i >= len(f) {
		return ""
	}
	text, _ := f[i].(string)
	return text
}

func (f fields) bytes(i int) []byte {
	if text := f.text(i); text != "" {
		return []byte(text)
	}
	return nil
}

func (f fields) number(i int) int64 {
	if i < len(f) {
		if number, ok := f[i].(int64); ok {
			return number
		}
	}
	number, _ := strconv.ParseInt(f.text(i), 10, 64)
	return number
}
