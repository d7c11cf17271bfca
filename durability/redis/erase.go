package redis

import (
	"context"
	"fmt"
	"strings"
	"sync"

	goredis "github.com/redis/go-redis/v9"

	"github.com/gulobus/gulo/internal/inspect"
)

var literalInPattern = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// EraseReplies is how package admin erases stored replies. It scans every key of every master.
func (s internals) EraseReplies(ctx context.Context, owner inspect.Owner, dryRun bool) (total inspect.Tally, err error) {
	if len(s.clients) > 1 {
		_ = s.Ping(ctx) // it finds the primary, and the scan has the error that matters
	}
	var adding sync.Mutex
	err = eachMaster(ctx, s.client(), func(ctx context.Context, master goredis.UniversalClient) error {
		for cursor := uint64(0); ; {
			keys, next, err := master.Scan(ctx, cursor, literalInPattern.Replace(s.prefix)+":{*}:*", describeBatch).Result()
			if err != nil {
				return err
			}
			page, err := s.erase(ctx, keys, owner, dryRun)
			adding.Lock()
			total.Erased, total.UnderWay = total.Erased+page.Erased, total.UnderWay+page.UnderWay
			adding.Unlock()
			if next == 0 || err != nil {
				return err
			}
			cursor = next
		}
	})
	if err != nil {
		return total, fmt.Errorf("redis: erase replies: %w", err)
	}
	return total, nil
}

func (s *Store) erase(ctx context.Context, keys []string, owner inspect.Owner, dryRun bool) (tally inspect.Tally, err error) {
	calls := make([]call, len(keys))
	for i, key := range keys {
		calls[i].args = []any{"erase", owner.Tenant, owner.Caller, dryRun, inspect.ErasedFailure}
		err := calls[i].id.UnmarshalText([]byte(strings.Replace(strings.TrimPrefix(key, s.prefix+":{"), "}:", "", 1)))
		if err != nil {
			return tally, err
		}
	}
	for _, result := range s.run(ctx, calls) {
		counts, err := result.Slice()
		if err != nil {
			return tally, err
		}
		tally.Erased += int(fields(counts).number(0))
		tally.UnderWay += int(fields(counts).number(1))
	}
	return tally, nil
}
