package testserver

import "syscall"

// endWithParent stops a server whose test was killed or timed out.
func endWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }
