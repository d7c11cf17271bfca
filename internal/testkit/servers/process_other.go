//go:build !linux

package servers

import "syscall"

// dieWithParent does nothing: only Linux can signal a child when its parent ends.
func dieWithParent(*syscall.SysProcAttr, syscall.Signal) {}
