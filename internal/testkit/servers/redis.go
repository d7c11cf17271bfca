package servers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"syscall"
)

// Redis is one redis-server process.
type Redis struct{ process }

// StartRedis starts a server that persists nothing, unless args such as
// "--appendonly", "yes" say otherwise.
func StartRedis(ctx context.Context, args ...string) (*Redis, error) {
	program, err := findProgram("redis-server")
	if err != nil {
		return nil, err
	}
	r := &Redis{process{
		program:   program,
		readyLine: "Ready to accept connections",
		quit:      syscall.SIGKILL,
		args: func(port string) []string {
			return slices.Concat([]string{"--save", ""}, args, []string{"--bind", "127.0.0.1", "--port", port, "--loglevel", "notice"})
		},
	}}
	if err = r.makeDir(); err == nil {
		r.owner = nil // Redis runs as anyone, and may be installed where nobody cannot reach it
		err = r.launchOnFreePort(ctx, nil)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Stop shuts the server down cleanly, and keeps its data.
func (r *Redis) Stop() { r.end(syscall.SIGTERM) }

// RedisCluster is three primaries that share the slots, with no replicas.
type RedisCluster struct {
	Nodes []*Redis
}

// StartRedisCluster starts a cluster, giving args to every node, and waits
// until it serves all slots.
func StartRedisCluster(ctx context.Context, args ...string) (*RedisCluster, error) {
	c := new(RedisCluster)
	if err := c.form(ctx, args); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *RedisCluster) form(ctx context.Context, args []string) error {
	for range 3 {
		node, err := StartRedis(ctx, slices.Concat([]string{"--cluster-enabled", "yes"}, args)...)
		if err != nil {
			return err
		}
		c.Nodes = append(c.Nodes, node)
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if _, err := redisCLI(ctx, slices.Concat([]string{"--cluster", "create"}, c.Addrs(), []string{"--cluster-yes"})...); err != nil {
		return err
	}
	return c.WaitReady(ctx)
}

// WaitReady waits until every node reports a working cluster, as is needed
// after one has been started again.
func (c *RedisCluster) WaitReady(ctx context.Context) error {
	for _, node := range c.Nodes {
		err := poll(ctx, func() bool {
			info, _ := redisCLI(ctx, "-h", "127.0.0.1", "-p", node.port, "cluster", "info")
			return bytes.Contains(info, []byte("cluster_state:ok"))
		})
		if err != nil {
			return fmt.Errorf("wait for cluster node %s: %w", node.Addr(), err)
		}
	}
	return nil
}

// Addrs returns the host and port of each node.
func (c *RedisCluster) Addrs() []string {
	addrs := make([]string, len(c.Nodes))
	for i, node := range c.Nodes {
		addrs[i] = node.Addr()
	}
	return addrs
}

// Close ends every node and removes its data.
func (c *RedisCluster) Close() (err error) {
	for _, node := range c.Nodes {
		err = errors.Join(err, node.Close())
	}
	return err
}

func redisCLI(ctx context.Context, args ...string) ([]byte, error) {
	program, err := findProgram("redis-cli")
	if err != nil {
		return nil, err
	}
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("redis-cli: %w\n%s", err, output)
	}
	return output, nil
}
