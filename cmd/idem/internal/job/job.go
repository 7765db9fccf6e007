// Package job runs a command under a lock, and makes sure that the command's processes do not outlive the lock.
//
// On Unix the command is the child of a second copy of this program, the guardian, which kills the command's processes
// if this process dies or is stopped. On Linux those processes are all of the command's descendants. On other Unix
// systems they are the command's process group. Elsewhere there is no guardian, and only the command itself is killed.
package job

import (
	"context"
	"syscall"
	"time"
)

// GuardianCommand is the first argument with which this program is started as the guardian.
// The program must then call [Guard] with its second argument.
const GuardianCommand = "lock-guardian"

// Lock is the lock that a command runs under.
type Lock interface {
	// Context ends when the lock is lost. The command is then killed.
	Context() context.Context
	// Left is how long the lock stays held if this process stops running now.
	Left() time.Duration
}

// shellStatus returns the exit status that a shell would report for a process that has ended.
func shellStatus(state syscall.WaitStatus) int {
	if state.Signaled() {
		return signalStatus(state.Signal())
	}
	return state.ExitStatus()
}

func signalStatus(killer syscall.Signal) int { return 128 + int(killer) }
