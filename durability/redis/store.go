// Package redis keeps deduplication claims in Redis or Valkey, standalone or
// Cluster. It holds no queues, and no transaction can complete its claims, so a
// crash between an effect and its completion lets a retry run again.
package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/ability"
)

// Options says where claims are kept. Set URL or Client, and not both.
type Options struct {
	// URL is a redis://, rediss:// or unix:// URL, with any of go-redis's query
	// parameters. The store makes its own client from it. Name the server's
	// replicas in addr parameters, and the store follows a switchover to one of them:
	// redis://a:6379?addr=b:6379.
	URL string
	// Cluster says that URL leads to a node of a Redis Cluster. Further nodes go
	// in addr parameters. The default is a standalone server.
	Cluster bool

	// Client is a client of your own, which the store never closes. Unless it has
	// ContextTimeoutEnabled, a silent server holds up claims for the client's
	// ReadTimeout and retries, rather than for the bus's StoreTimeout.
	//
	// A Ring is refused. A MultiDBClient gets a warning on slog's default logger:
	// it may switch to a database that lacks the claims, where requests run again.
	Client goredis.UniversalClient

	// Prefix begins every Redis key, and cannot hold a brace. Stores with
	// different prefixes share no claims. The default is "gulo".
	Prefix string
}

// Store is a [dedup.Store] on Redis. It is safe for concurrent use. Get one from
// [Open] or [Module]: the zero value is not usable.
type Store struct {
	private
	*connections // a pointer, which keeps Store comparable
	prefix       string
}

// internals has the methods that only Gulo's own packages call.
type internals struct{ *Store }

type private = ability.Private

type connections struct {
	// clients has one client, or one for each standalone server that the URL names.
	clients []goredis.UniversalClient
	// primary is the position in clients of the server that takes writes.
	primary     atomic.Int32
	ownsClients bool
}

var _ dedup.Store = (*Store)(nil)

// Open checks options and returns a store. It does not wait for the server:
// the bus does that when it starts, through [Store.PrepareClaims].
func Open(options Options) (*Store, error) {
	s := &Store{connections: &connections{}, prefix: cmp.Or(options.Prefix, "gulo")}
	s.private = ability.Keep(internals{s})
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
		if _, switches := options.Client.(*goredis.MultiDBClient); switches {
			slog.Warn("redis: a MultiDBClient may switch to a database that lacks the claims, and requests would then run again: " +
				"use a Client or a ClusterClient")
		}
		s.clients = []goredis.UniversalClient{options.Client}
		return s, nil
	}

	clients, err := newClients(options)
	if malformed, ok := errors.AsType[*url.Error](err); ok {
		err = malformed.Err // the rest repeats the URL, password included
	}
	if err != nil {
		return nil, fmt.Errorf("redis: Options.URL is invalid: %w", err)
	}
	s.clients, s.ownsClients = clients, true
	return s, nil
}

func newClients(options Options) ([]goredis.UniversalClient, error) {
	if options.Cluster {
		config, err := goredis.ParseClusterURL(options.URL)
		if err != nil {
			return nil, err
		}
		config.ContextTimeoutEnabled = true
		return []goredis.UniversalClient{goredis.NewClusterClient(config)}, nil
	}
	configs, err := parseServers(options.URL)
	if err != nil {
		return nil, err
	}
	clients := make([]goredis.UniversalClient, len(configs))
	for i, config := range configs {
		config.ContextTimeoutEnabled = true
		clients[i] = goredis.NewClient(config)
	}
	return clients, nil
}

// parseServers returns the settings for a URL's host, and then for each of its addr parameters.
func parseServers(address string) ([]*goredis.Options, error) {
	parsed, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	query := parsed.Query()
	others := query["addr"]
	if len(others) == 0 || parsed.Scheme == "unix" {
		config, err := goredis.ParseURL(address)
		return []*goredis.Options{config}, err
	}
	if slices.Contains(others, "") {
		return nil, errors.New("an addr parameter is empty: give host:port")
	}
	query.Del("addr")
	parsed.RawQuery = query.Encode()
	var configs []*goredis.Options
	for _, host := range slices.Concat([]string{parsed.Host}, others) {
		parsed.Host = host
		config, err := goredis.ParseURL(parsed.String())
		if err != nil {
			return nil, err
		}
		configs = append(configs, config)
	}
	return configs, nil
}

// Close closes the clients that the store made, and leaves Options.Client open.
// Stop the bus first. Closing twice does no harm.
func (s *Store) Close(context.Context) error {
	if !s.ownsClients {
		return nil
	}
	var failures []error
	for _, client := range s.clients {
		err := client.Close()
		if !errors.Is(err, goredis.ErrClosed) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}
