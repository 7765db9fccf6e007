//go:build unix && !linux

package job

import (
	"os"
	"syscall"
)

func executable() (string, error) { return os.Executable() }

// adoptOrphans does nothing on this system, where only the command's process group is tracked.
func adoptOrphans() error { return nil }

func commandAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// list returns the command's process group.
func (t processTree) list() []process { return t.listGroup() }
