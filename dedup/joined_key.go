package dedup

import (
	"context"
	"strings"

	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/errmark"
)

// shortestTightlyJoined is the length from which "k,k" is taken for a key sent twice. "1,1" may well be a pair of numbers.
const shortestTightlyJoined = 16

// unjoin returns k for "k, k", which is what a proxy makes of a header that was
// sent twice. It returns "" for any other key.
func unjoin(key string) string {
	// k may hold commas too, so each one may be where it ends.
	for end := range len(key) / 2 {
		if key[end+1] != ',' {
			continue
		}
		single, rest := key[:end+1], key[end+1:]
		separator := ", "
		if len(single) >= shortestTightlyJoined && !strings.HasPrefix(rest, separator) {
			separator = ","
		}
		if repeated := separator + single; rest == strings.Repeat(repeated, len(rest)/len(repeated)) {
			return strings.TrimRight(single, " ")
		}
	}
	return ""
}

// joinedKey returns the key that a sender's key repeats, or "".
func (g *Guard) joinedKey(ctx context.Context, call Call) string {
	// A key from a message or from a handler's code has met no proxy.
	if g.rules.KeyFromMessage || !strings.Contains(call.Key, ",") || ctx.Value(ambient.HandlingKey{}) != nil {
		return ""
	}
	key, err := cleanKey(call.Key)
	if err != nil {
		return ""
	}
	return unjoin(key)
}

// doJoined claims a key such as "k, k" as it stands, which is how earlier
// builds store it, and then claims k. So the call is a repeat of either.
func (g *Guard) doJoined(ctx context.Context, call Call, single string, work func(context.Context) ([]byte, error)) (Result, error) {
	var inner Result
	joined := call
	joined.Transactional = false // a commit seals only the inner claim
	outer, err := g.do(ctx, joined, func(ctx context.Context) (_ []byte, err error) {
		started := false
		call.Key = single
		inner, err = g.do(ctx, call, func(ctx context.Context) ([]byte, error) {
			started = true
			return work(ctx)
		})
		if !started {
			err = errmark.With(err, errmark.NoEffect)
		}
		return inner.Reply, err
	})
	outer.Replayed = outer.Replayed || inner.Replayed
	return outer, err
}
