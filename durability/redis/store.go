// Package redis keeps deduplication claims in Redis or Valkey, standalone or
// Cluster. It holds no queues, and no transaction can complete its claims, so a
// crash between an effect and its completion lets a retry run again.
package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/gulobus/gulo/dedup"
)

// Options says where claims are kept. Set URL or Client, and not both.
type Options struct {
	// URL is a redis://, rediss:// or unix:// URL, with any of go-redis's query
	// parameters. The store makes its own client from it.
	URL string
	// Cluster says that URL leads to a node of a Redis Cluster. Further nodes go
	// in addr parameters. The default is a standalone server.
	Cluster bool

	// Client is a client of your own, which the store never closes. Unless it has
	// ContextTimeoutEnabled, a silent server holds up claims for the client's
	// ReadTimeout and retries, rather than for the bus's StoreTimeout.
	Client goredis.UniversalClient

	// Prefix begins every Redis key, and cannot hold a brace. Stores with
	// different prefixes share no claims. The default is "gulo".
	Prefix string
}

// Store is a [dedup.Store] on Redis. It is safe for concurrent use.
type Store struct {
	client     goredis.UniversalClient
	ownsClient bool
	prefix     string
}

var _ dedup.Store = (*Store)(nil)

// Open checks options and returns a store. It does not wait for the server:
// the bus does that when it starts, through [Store.PrepareClaims].
func Open(options Options) (*Store, error) {
	s := &Store{client: options.Client, prefix: cmp.Or(options.Prefix, "gulo")}
	_, ring := options.Client.(*goredis.Ring)
	switch {
	case (options.URL == "") == (options.Client == nil):
		return nil, errors.New("redis: set one of Options.URL and Options.Client")
	case options.Cluster && options.Client != nil:
		return nil, errors.New("redis: Options.Cluster describes Options.URL: with Options.Client, pass a ClusterClient instead")
	case strings.ContainsAny(s.prefix, "{}"):
		return nil, fmt.Errorf("redis: the prefix %q holds a brace, which would override the claims' hash tags", s.prefix)
	case ring:
		return nil, errors.New("redis: a Ring moves keys when a shard fails, and so forgets claims: use a Client or a ClusterClient")
	case options.Client != nil:
		return s, nil
	}

	client, err := newClient(options)
	if malformed, ok := errors.AsType[*url.Error](err); ok {
		err = malformed.Err // the rest repeats the URL, password included
	}
	if err != nil {
		return nil, fmt.Errorf("redis: Options.URL is invalid: %w", err)
	}
	s.client, s.ownsClient = client, true
	return s, nil
}

func newClient(options Options) (goredis.UniversalClient, error) {
	if options.Cluster {
		config, err := goredis.ParseClusterURL(options.URL)
		if err != nil {
			return nil, err
		}
		config.ContextTimeoutEnabled = true
		return goredis.NewClusterClient(config), nil
	}
	config, err := goredis.ParseURL(options.URL)
	if err != nil {
		return nil, err
	}
	config.ContextTimeoutEnabled = true
	return goredis.NewClient(config), nil
}

// Ping reports whether every master answers.
func (s *Store) Ping(ctx context.Context) error {
	return s.eachMaster(ctx, func(ctx context.Context, master goredis.UniversalClient) error {
		return master.Ping(ctx).Err()
	})
}

// Close closes the client that the store made, and leaves Options.Client open.
// Stop the bus first. Closing twice does no harm.
func (s *Store) Close(context.Context) error {
	if !s.ownsClient {
		return nil
	}
	if err := s.client.Close(); !errors.Is(err, goredis.ErrClosed) {
		return err
	}
	return nil
}

func (s *Store) eachMaster(ctx context.Context, visit func(context.Context, goredis.UniversalClient) error) error {
	cluster, ok := s.client.(*goredis.ClusterClient)
	if !ok {
		return visit(ctx, s.client)
	}
	return cluster.ForEachMaster(ctx, func(ctx context.Context, master *goredis.Client) error {
		if err := visit(ctx, master); err != nil {
			return fmt.Errorf("node %s: %w", master.Options().Addr, err)
		}
		return nil
	})
}
