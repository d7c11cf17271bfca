package redis_test

import (
	"crypto/rand"
	"testing"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/durability/storetest"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	url := "redis://" + testenv.Redis(t)
	storetest.RunClaims(t, func(t *testing.T) dedup.Store { return open(t, redis.Options{URL: url, Prefix: rand.Text()}) })
}

func TestConformanceOnACluster(t *testing.T) {
	t.Parallel()
	url := "redis://" + testenv.RedisCluster(t)[0]
	storetest.RunClaims(t, func(t *testing.T) dedup.Store {
		return open(t, redis.Options{URL: url, Cluster: true, Prefix: rand.Text()})
	})
}
