//go:build !unix

package job

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"
)

var forwarded = []os.Signal{os.Interrupt, syscall.SIGTERM}

// Run runs the command, and kills it if the lock is lost. It returns the command's exit status, or the reason
// why it could not be started. No signal is passed on, since the console sends its signals to the command too.
func Run(cmd *exec.Cmd, _ Signals, lock Lock) (status int, err error) {
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	stop := context.AfterFunc(lock.Context(), func() { _ = cmd.Process.Kill() }) // it may have ended
	defer stop()
	_ = cmd.Wait() // ProcessState has the result
	state, _ := cmd.ProcessState.Sys().(syscall.WaitStatus)
	return shellStatus(state), nil
}

// PassOnInterrupt does nothing on this system.
func PassOnInterrupt(int) {}

// Guard is not used on this system.
func Guard(string) error { return errors.ErrUnsupported }
