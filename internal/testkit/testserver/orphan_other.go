//go:build unix && !linux

package testserver

import "syscall"

// EndWithParent has no means to, on this system.
func EndWithParent(*syscall.SysProcAttr) {}
