package redis

import (
	"context"
	_ "embed"
	"encoding/hex"
	"errors"
	"strconv"
	"sync"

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
func (s *Store) run(ctx context.Context, calls []call) (results []*goredis.Cmd) {
	if cluster, ok := s.client().(*goredis.ClusterClient); ok {
		return s.runOnCluster(ctx, cluster, calls)
	}
	_ = s.onPrimary(ctx, func(ctx context.Context, client goredis.UniversalClient) error {
		results = s.runPipeline(ctx, client, calls)
		for _, result := range results {
			err := result.Err()
			if err != nil && mayHaveMoved(err) {
				return err
			}
		}
		return nil
	})
	return results
}

// runOnCluster gives each node a pipeline of its own, since go-redis fails the
// whole of one when time runs out, with the answers that other nodes gave.
func (s *Store) runOnCluster(ctx context.Context, cluster *goredis.ClusterClient, calls []call) []*goredis.Cmd {
	positions := map[*goredis.Client][]int{}
	for i, c := range calls {
		node, _ := cluster.MasterForKey(ctx, s.indexKey(c.id[:keyPrefixSize])) // without one, the pipeline says why
		positions[node] = append(positions[node], i)
	}
	if len(positions) <= 1 {
		return s.runPipeline(ctx, cluster, calls)
	}

	// The healthy nodes' answers must reach their callers in time, though another node is silent.
	ctx, cancel := shareOfDeadline(ctx, 2)
	defer cancel()
	results := make([]*goredis.Cmd, len(calls))
	var nodes sync.WaitGroup
	for _, share := range positions {
		nodes.Go(func() {
			for i, result := range s.runPipeline(ctx, cluster, pick(calls, share)) {
				results[share[i]] = result
			}
		})
	}
	nodes.Wait()
	return results
}

func pick(calls []call, positions []int) []call {
	picked := make([]call, len(positions))
	for i, position := range positions {
		picked[i] = calls[position]
	}
	return picked
}

func (s *Store) runPipeline(ctx context.Context, client goredis.UniversalClient, calls []call) []*goredis.Cmd {
	results := make([]*goredis.Cmd, len(calls))
	pipeline := client.Pipeline()
	for i, c := range calls {
		results[i] = script.EvalSha(ctx, pipeline, s.keys(c.id), c.args...)
	}
	_, _ = pipeline.Exec(ctx)

	sendAgain := func(refused func(error) bool) {
		for i, c := range calls {
			if refused(results[i].Err()) {
				results[i] = script.Eval(ctx, pipeline, s.keys(c.id), c.args...)
			}
		}
		_, _ = pipeline.Exec(ctx)
	}
	// A node that is new or has restarted lacks the script, and ran nothing. EVAL teaches it.
	sendAgain(lacksScript)
	// go-redis hangs up on a replica, and dials the name again, only if it refuses a pipeline's first call.
	if len(results) > 0 && !goredis.IsReadOnlyError(results[0].Err()) {
		sendAgain(goredis.IsReadOnlyError)
	}
	return results
}

func lacksScript(err error) bool {
	return errors.Is(err, goredis.ErrNoScript) || goredis.HasErrorPrefix(err, "NOSCRIPT")
}

// runOnce makes a call that go-redis must not send again when its answer is lost.
func (s *Store) runOnce(ctx context.Context, id dedup.ID, operation string) *goredis.Cmd {
	keys := s.keys(id)
	result := goredis.NewCmd(ctx, "eval", scriptSource, len(keys), keys[0], keys[1], operation)
	result.SetFirstKeyPos(3)
	result.SetErr(s.client().Process(ctx, unrepeatable{result}))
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
