package redis

import (
	"context"
	"errors"
	"fmt"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/gulobus/gulo/durability"
)

// client returns the client of the server that was last known to be the primary.
func (s *Store) client() goredis.UniversalClient { return s.clients[s.primary.Load()] }

// onPrimary runs try. If its server turns out to be a replica or away, and another
// of the URL's takes writes, the store moves there and runs try once more.
func (s *Store) onPrimary(ctx context.Context, try func(context.Context, goredis.UniversalClient) error) error {
	if len(s.clients) == 1 {
		return try(ctx, s.clients[0])
	}
	tried := s.primary.Load()
	// A silent server must leave time to look for another.
	limited, cancel := shareOfDeadline(ctx, 2)
	defer cancel()
	err := try(limited, s.clients[tried])
	if err == nil || !mayHaveMoved(err) || !s.leave(ctx, tried) {
		return err
	}
	return try(ctx, s.client())
}

func mayHaveMoved(err error) bool {
	return !isReply(err) || goredis.IsReadOnlyError(err) || goredis.IsMasterDownError(err) || goredis.IsLoadingError(err)
}

// isReply reports whether a server said err, which shows that it can be reached.
func isReply(err error) bool {
	var reply goredis.Error
	return errors.As(err, &reply)
}

// leave looks for a primary other than the server at a position, and reports whether the store now has one.
func (s *Store) leave(ctx context.Context, failed int32) bool {
	for i, client := range s.clients {
		if s.primary.Load() != failed {
			break
		}
		if int32(i) == failed {
			continue
		}
		if s.canTakeOver(ctx, client) {
			s.primary.CompareAndSwap(failed, int32(i))
		}
	}
	return s.primary.Load() != failed
}

// canTakeOver reports whether a server is a primary, and passes the checks of a start.
func (s *Store) canTakeOver(ctx context.Context, client goredis.UniversalClient) bool {
	ctx, cancel := shareOfDeadline(ctx, len(s.clients))
	defer cancel()
	err := client.ZRem(ctx, s.probeKey(), "").Err() // a replica refuses it, and a full server does not
	return err == nil && s.checkServer(ctx, client) == nil
}

// probe is a write that changes nothing, and that a server refuses whenever it would refuse a new claim.
func (s *Store) probe(ctx context.Context, client goredis.UniversalClient) error {
	return client.ZAddXX(ctx, s.probeKey(), goredis.Z{Member: ""}).Err()
}

func (s *Store) probeKey() string { return s.prefix + ":probe" }

// shareOfDeadline returns a context with one of so many equal parts of ctx's time.
func shareOfDeadline(ctx context.Context, parts int) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Until(deadline)/time.Duration(parts))
}

// Ping reports whether every master answers, and new claims can be made. It
// changes nothing. The error wraps durability.ErrUnavailable if the server answers
// but takes no claims: it is a replica, out of memory, or unable to save or to replicate.
func (s *Store) Ping(ctx context.Context) error {
	return s.onPrimary(ctx, func(ctx context.Context, client goredis.UniversalClient) error {
		err := eachMaster(ctx, client, func(ctx context.Context, master goredis.UniversalClient) error {
			return master.Ping(ctx).Err()
		})
		if err != nil {
			return err
		}
		err = s.probe(ctx, client)
		switch {
		case err == nil, goredis.HasErrorPrefix(err, "CLUSTERDOWN Hash slot not served"): // other slots may be
			return nil
		case goredis.HasErrorPrefix(err, "NOPERM"): // its rights may cover the claims' keys alone
			return nil
		case isReply(err):
			return fmt.Errorf("%w: redis takes no new claims: %w", durability.ErrUnavailable, err)
		}
		return err
	})
}

func eachMaster(ctx context.Context, client goredis.UniversalClient, visit func(context.Context, goredis.UniversalClient) error) error {
	cluster, ok := client.(*goredis.ClusterClient)
	if !ok {
		return visit(ctx, client)
	}
	return cluster.ForEachMaster(ctx, func(ctx context.Context, master *goredis.Client) error {
		err := visit(ctx, master)
		if err != nil {
			return fmt.Errorf("node %s: %w", master.Options().Addr, err)
		}
		return nil
	})
}
