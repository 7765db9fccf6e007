//go:build unix && !linux

package testserver

import "syscall"

// endWithParent has no means to, on this system.
func endWithParent(*syscall.SysProcAttr) {}
