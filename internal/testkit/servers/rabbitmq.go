package servers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// erlangArgs keep a node on loopback, and from spinning while it waits, which starves it on a busy machine.
const erlangArgs = "+sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"

// RabbitMQ is one node, with the user guest and the virtual host /.
type RabbitMQ struct {
	process
	// names is the node's own Erlang port mapper. Left to itself, the node would start one that outlives it.
	names process
}

// StartRabbitMQ starts a node, which takes some seconds. Each of settings is a line of rabbitmq.conf.
// GULO_RABBITMQ_BIN names the directory of rabbitmq-server, if it is not where packages put it.
func StartRabbitMQ(ctx context.Context, settings ...string) (*RabbitMQ, error) {
	program, err := findRabbitMQ()
	if err != nil {
		return nil, err
	}
	mapper, err := findProgram("epmd", filepath.Dir(program))
	if err != nil {
		return nil, err
	}
	r := &RabbitMQ{names: process{
		program: mapper, readyLine: "entering the main select() loop", quit: syscall.SIGKILL,
		args: func(port string) []string { return []string{"-d", "-d", "-address", "127.0.0.1", "-port", port} },
	}}
	r.process = process{
		program: program, readyLine: "Server startup complete", quit: syscall.SIGKILL,
		args: func(string) []string { return nil }, env: r.environment,
	}
	err = r.open(ctx, settings)
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func findRabbitMQ() (string, error) {
	if dir := os.Getenv("GULO_RABBITMQ_BIN"); dir != "" {
		return exec.LookPath(filepath.Join(dir, "rabbitmq-server"))
	}
	// What Debian puts on PATH insists on the system's own user and directories.
	if program, err := exec.LookPath("/usr/lib/rabbitmq/bin/rabbitmq-server"); err == nil {
		return program, nil
	}
	return findProgram("rabbitmq-server", "/opt/homebrew/sbin")
}

func (r *RabbitMQ) open(ctx context.Context, settings []string) error {
	err := errors.Join(r.names.makeDir(), r.makeDir())
	if err != nil {
		return err
	}
	r.names.owner, r.owner = nil, nil // they run as anyone, and may be installed where nobody cannot reach them
	err = errors.Join(r.writeFile("plugins", "[]."), r.names.launchOnFreePort(ctx, nil))
	if err != nil {
		return err
	}
	return r.launchOnFreePort(ctx, func() error {
		return r.writeFile("rabbitmq.conf", fmt.Sprintf("listeners.tcp.1 = %s\n%s\n", r.Addr(), strings.Join(settings, "\n")))
	})
}

func (r *RabbitMQ) environment(string) []string {
	in := func(name string) string { return filepath.Join(r.dir, name) }
	return []string{
		"PATH=" + filepath.Dir(r.program) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + r.dir, "ERL_EPMD_PORT=" + r.names.port, "ERL_CRASH_DUMP_BYTES=0",
		"RUNNING_UNDER_SYSTEMD=true", // makes the script become the node, so that signals reach it
		"RABBITMQ_NODENAME=gulo@localhost", "RABBITMQ_DIST_PORT=" + strconv.Itoa(30000+rand.IntN(2000)),
		"RABBITMQ_CONF_ENV_FILE=" + in("none"), "RABBITMQ_CONFIG_FILE=" + in("rabbitmq.conf"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + in("plugins"), "RABBITMQ_MNESIA_BASE=" + in("data"),
		"RABBITMQ_LOG_BASE=" + r.dir, "RABBITMQ_LOGS=-",
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=" + erlangArgs, "RABBITMQ_CTL_ERL_ARGS=" + erlangArgs,
	}
}

// URL returns the address of the virtual host / for the user guest.
func (r *RabbitMQ) URL() string { return "amqp://guest:guest@" + r.Addr() + "/" }

// Control runs rabbitmqctl, which takes about a second.
func (r *RabbitMQ) Control(ctx context.Context, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(filepath.Dir(r.program), "rabbitmqctl"), args...)
	cmd.Dir, cmd.Env = r.dir, append(os.Environ(), r.environment(r.port)...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("rabbitmqctl: %w\n%s", err, output)
	}
	return output, nil
}

// Stop shuts the node down cleanly, and keeps its data.
func (r *RabbitMQ) Stop() { r.end(syscall.SIGTERM) }

// Close ends the node and removes its data.
func (r *RabbitMQ) Close() error { return errors.Join(r.process.Close(), r.names.Close()) }
