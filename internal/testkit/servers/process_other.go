//go:build !linux

package servers

import (
	"errors"
	"syscall"
)

// dieWithParent does nothing: only Linux can signal a child when its parent ends.
func dieWithParent(*syscall.SysProcAttr, syscall.Signal) {}

func forbidWrites(int) error { return errors.ErrUnsupported }
