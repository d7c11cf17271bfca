// Package servers runs real PostgreSQL, Redis, RabbitMQ and PgBouncer processes on
// loopback ports, and a proxy that breaks connections on demand. It serves
// tests, the fault rig and benchmarks alike. On Linux, every server dies with
// the program that started it.
package servers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

// ErrNotInstalled means that a server's program was not found.
var ErrNotInstalled = errors.New("not installed; run the command through scripts/with-servers")

var errExited = errors.New("exited while starting")

const (
	startTimeout  = 2 * time.Minute
	startAttempts = 8
	pollInterval  = 20 * time.Millisecond
)

// A process is a server with a directory and a port, which outlive its runs.
// It is not safe for concurrent use.
type process struct {
	program   string
	args      func(port string) []string
	env       func(port string) []string // added to this program's, if it is set
	readyLine string                     // logged once it serves; unlike a probe, this cannot come from a stranger on the port
	quit      syscall.Signal             // ends it and its children at once

	dir   string
	owner *syscall.Credential // nil unless this program is root
	port  string

	cmd    *exec.Cmd
	exited chan struct{}
}

// Addr returns the server's host and port, which stay the same across restarts.
func (p *process) Addr() string { return net.JoinHostPort("127.0.0.1", p.port) }

// Start starts a stopped server on the same port and data, and waits until it
// serves. It does nothing if the server is running.
func (p *process) Start(ctx context.Context) error {
	if p.running() {
		return nil
	}
	// The children of a killed server hold on to its data for a moment.
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var failure error
	err := poll(ctx, func() bool {
		failure = p.launch(ctx)
		return !errors.Is(failure, errExited)
	})
	return errors.Join(err, failure)
}

// Log returns the output of all of the server's runs.
func (p *process) Log() []byte { return p.logFrom(0) }

func (p *process) logPath() string { return filepath.Join(p.dir, "log") }

func (p *process) logSize() int64 {
	info, err := os.Stat(p.logPath())
	if err != nil {
		return 0 // there is none before the first run
	}
	return info.Size()
}

// logFrom spares those who poll from reading all of a long run's output.
func (p *process) logFrom(offset int64) []byte {
	log, err := os.Open(p.logPath())
	if err != nil {
		return nil
	}
	defer log.Close()
	output := make([]byte, p.logSize()-offset)
	n, _ := log.ReadAt(output, offset) // a poller reads again
	return output[:n]
}

// Kill ends the server with SIGKILL, and keeps its data.
func (p *process) Kill() { p.end(syscall.SIGKILL) }

// Close ends the server and removes its data.
func (p *process) Close() error {
	p.end(p.quit)
	return os.RemoveAll(p.dir)
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

func (p *process) end(signal syscall.Signal) {
	if p.running() {
		_ = p.cmd.Process.Signal(signal) // fails only if it has just exited
		<-p.exited
	}
}

// makeDir creates the server's directory. PostgreSQL and PgBouncer refuse to
// run as root, so root hands them to nobody.
func (p *process) makeDir() (err error) {
	pattern := "gulo-" + filepath.Base(p.program) + "-"
	if os.Geteuid() != 0 {
		p.dir, err = os.MkdirTemp("", pattern)
		return err
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return err
	}
	p.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	// Root's TMPDIR may be closed to others.
	p.dir, err = os.MkdirTemp("/tmp", pattern)
	if err != nil {
		return err
	}
	return os.Chown(p.dir, uid, gid)
}

func (p *process) writeFile(name, content string) error {
	path := filepath.Join(p.dir, name)
	err := os.WriteFile(path, []byte(content), 0o600)
	if err != nil || p.owner == nil {
		return err
	}
	return os.Chown(path, int(p.owner.Uid), int(p.owner.Gid))
}

// launchOnFreePort tries ports below the range of outgoing connections, so
// that none of those takes the port while the server is down. Calling prepare,
// if it is not nil, lets it write the port into a file.
func (p *process) launchOnFreePort(ctx context.Context, prepare func() error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for range startAttempts {
		p.port = strconv.Itoa(10000 + rand.IntN(10000))
		if prepare != nil {
			err = prepare()
			if err != nil {
				return err
			}
		}
		err = p.launch(ctx)
		if !errors.Is(err, errExited) {
			break
		}
	}
	return err
}

func (p *process) launch(ctx context.Context) error {
	earlier := p.logSize()
	log, err := os.OpenFile(p.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(p.program, p.args(p.port)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, log, log
	if p.env != nil {
		cmd.Env = append(os.Environ(), p.env(p.port)...)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: p.owner}
	dieWithParent(cmd.SysProcAttr, p.quit)

	started, exited := make(chan error), make(chan struct{})
	go func() {
		// To the kernel, the parent is the thread that started the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		started <- cmd.Start()
		_ = cmd.Wait() // the log says why it ended
	}()
	err = <-started
	if err != nil {
		return err
	}
	p.cmd, p.exited = cmd, exited

	var output []byte
	err = poll(ctx, func() bool {
		alive := p.running()
		output = p.logFrom(earlier)
		return !alive || bytes.Contains(output, []byte(p.readyLine))
	})
	if err == nil && !p.running() {
		err = errExited
	}
	if err != nil {
		p.end(p.quit)
		return fmt.Errorf("%s: %w\n%s", p.program, err, output)
	}
	return nil
}

func poll(ctx context.Context, done func() bool) error {
	for !done() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
	return nil
}

// findProgram looks on PATH, and then in the directories that match patterns,
// last match first.
func findProgram(name string, patterns ...string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	for _, pattern := range patterns {
		if matches, _ := filepath.Glob(filepath.Join(pattern, name)); len(matches) > 0 {
			return matches[len(matches)-1], nil
		}
	}
	return "", fmt.Errorf("%s is %w", name, ErrNotInstalled)
}
