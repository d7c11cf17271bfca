package redis_test

import (
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/internal/testkit/testenv"
)

// An example with an expected output could not be skipped where there is no server.
func TestTheExampleLeavesOneClaim(t *testing.T) {
	addr := testenv.Redis(t)
	t.Setenv("REDIS_URL", "redis://"+addr)
	Example()
	client := goredis.NewClient(&goredis.Options{Addr: addr})
	defer client.Close()
	assert.Len(t, client.Keys(t.Context(), "gulo:{*}:*").Val(), 1)
}
