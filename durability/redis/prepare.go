package redis

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	goredis "github.com/redis/go-redis/v9"
)

// format is the version of the stored layout, which claims.lua describes.
const format = 1

// PrepareClaims checks that the server can be trusted with claims, and marks the
// prefix with this build's format. It fails if a newer format is there, or if a
// master has a maxmemory-policy that evicts. A server that denies INFO is
// taken on trust.
func (s *Store) PrepareClaims(ctx context.Context) error {
	err := s.onPrimary(ctx, func(ctx context.Context, client goredis.UniversalClient) error {
		err := eachMaster(ctx, client, s.checkServer)
		if err != nil {
			return err
		}
		return s.checkFormat(ctx, client)
	})
	if err != nil {
		return fmt.Errorf("redis: %w", err)
	}
	return nil
}

func (s *Store) checkServer(ctx context.Context, master goredis.UniversalClient) error {
	info := goredis.NewInfoCmd(ctx, "info")
	err := master.Process(ctx, info)
	switch {
	case goredis.HasErrorPrefix(err, "NOPERM"), goredis.HasErrorPrefix(err, "unknown command"):
		return nil
	case err != nil:
		return err
	}
	if policy := info.Item("Memory", "maxmemory_policy"); policy != "" && policy != "noeviction" {
		return fmt.Errorf("maxmemory-policy is %s, which would evict live claims and let their requests run again: set it to noeviction", policy)
	}
	if _, follows := s.client().(*goredis.ClusterClient); !follows && info.Item("Cluster", "cluster_enabled") == "1" {
		return errors.New("the server is a node of a cluster: set Options.Cluster, or pass a ClusterClient")
	}
	return nil
}

// checkFormat reads before it writes, so that an instance can start on a server that is full.
func (s *Store) checkFormat(ctx context.Context, client goredis.UniversalClient) error {
	marker := s.prefix + ":format"
	stored, err := client.Get(ctx, marker).Result()
	if errors.Is(err, goredis.Nil) {
		err = client.SetNX(ctx, marker, format, 0).Err()
		if err == nil {
			stored, err = client.Get(ctx, marker).Result()
		}
	}
	if err != nil {
		return fmt.Errorf("check the format in %q: %w", marker, err)
	}
	version, err := strconv.Atoi(stored)
	switch {
	case err != nil || version < 1:
		return fmt.Errorf("the key %q does not hold a format version: choose another Options.Prefix", marker)
	case version > format:
		return fmt.Errorf("the claims under %q are in format %d, which is newer than this build's %d: upgrade Gulo", s.prefix, version, format)
	}
	return nil
}
