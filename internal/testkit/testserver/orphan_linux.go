package testserver

import "syscall"

// EndWithParent stops a process whose test was killed or timed out.
func EndWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }
