package servers

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
)

// ReadyLine is what a [Self] prints once it serves.
const ReadyLine = "ready to serve"

// Self is another process of the running program.
type Self struct{ process }

// StartSelf runs this program again in a directory of its own, with args and
// then a loopback port to listen on, and waits for it to print [ReadyLine].
func StartSelf(ctx context.Context, args ...string) (*Self, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	s := &Self{process{program: program, readyLine: ReadyLine, quit: syscall.SIGKILL}}
	s.SetArgs(args...)
	err = s.makeDir()
	if err == nil {
		s.owner = nil // the program may be where nobody cannot reach it
		err = s.launchOnFreePort(ctx, nil)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// SetArgs replaces [StartSelf]'s args, from the next start on.
func (s *Self) SetArgs(args ...string) {
	s.args = func(port string) []string { return append(slices.Clone(args), port) }
}

// Running reports whether the process exists, frozen or not.
func (s *Self) Running() bool { return s.running() }

// Signal sends a signal, such as SIGSTOP or SIGCONT, and does not wait for its effect.
func (s *Self) Signal(signal syscall.Signal) error { return s.cmd.Process.Signal(signal) }

// Stop sends SIGTERM and returns the exit status, or -1 if ctx ended first and the process was killed.
func (s *Self) Stop(ctx context.Context) int {
	_ = s.Signal(syscall.SIGTERM) // fails only if it has exited
	select {
	case <-s.exited:
	case <-ctx.Done():
		s.Kill()
	}
	return s.cmd.ProcessState.ExitCode()
}
