//go:build unix

package job

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

var forwarded = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}

// drainTime is how long the processes that outlive the command get to end, before each step that is taken against them.
const drainTime = 5 * time.Second

// job is a command that is running under its guardian.
type job struct {
	guardian *guardian
	signals  Signals
	stderr   io.Writer
	terminal terminal
	stopping bool // a signal has asked the command to stop
}

// Run runs the command, passes the signals on to it, and kills its processes if the lock is lost. It returns the
// command's exit status as a shell would, or the reason why it could not be started.
//
// Run returns only when all of the command's processes have ended, so the caller can then free the lock.
// Those that outlive the command are stopped, with a message on cmd.Stderr.
func Run(cmd *exec.Cmd, signals Signals, lock Lock) (status int, err error) {
	if cmd.Err != nil {
		return 0, cmd.Err
	}
	signal.Ignore(syscall.SIGTSTP) // if Ctrl-Z suspended this process, it could not renew the lock
	g, err := startGuardian(cmd)
	if err != nil {
		// The cause is not wrapped, or a missing file would be taken for a missing command.
		return 0, fmt.Errorf("start the process that stops the command if this one is killed: %s", err.Error())
	}
	j := &job{guardian: g, signals: signals, stderr: cmd.Stderr}
	defer j.terminal.takeBack()
	defer g.wait()
	if err := g.startCommand(cmd, lock); err != nil {
		return 0, err
	}
	stop := context.AfterFunc(lock.Context(), g.killAll)
	defer stop()
	status = j.waitForCommand()
	j.stopLeftovers()
	return status, nil
}

// waitForCommand returns the command's exit status. Other processes that it has started may still be running.
func (j *job) waitForCommand() int {
	for {
		select {
		case caught := <-j.signals:
			j.forward(caught)
		case state, open := <-j.guardian.states:
			switch {
			case !open:
				fmt.Fprintln(j.stderr, "idem: the process that guards the command was killed, so the command is killed too")
				return signalStatus(syscall.SIGKILL)
			case state.Stopped():
				j.resume(state.StopSignal())
			default:
				return shellStatus(state)
			}
		}
	}
}

// forward passes a signal on. One that asks the command to stop goes to all of its processes. SIGUSR1 and
// SIGUSR2 go only to its process group, because they would kill the other processes that do not expect them.
func (j *job) forward(caught os.Signal) {
	number, _ := caught.(syscall.Signal)
	processes := j.guardian.processes
	if number == syscall.SIGUSR1 || number == syscall.SIGUSR2 {
		processes.signalGroup(number)
		processes.signalGroup(syscall.SIGCONT) // a stopped process would not act on the signal
		return
	}
	j.stopping = true
	processes.signal(number, syscall.SIGCONT)
}

// resume continues a command that has stopped because it needs the terminal, after giving it the terminal.
// A command that has the terminal is always continued, since the shell would never learn that it has stopped.
func (j *job) resume(cause syscall.Signal) {
	hasTerminal := j.terminal.lent()
	if !hasTerminal && (cause == syscall.SIGTTIN || cause == syscall.SIGTTOU) {
		hasTerminal = j.terminal.lend(j.guardian.processes.group)
	}
	if hasTerminal {
		j.guardian.processes.signalGroup(syscall.SIGCONT)
	}
}

// stopLeftovers returns once the processes that have outlived the command have ended. It lets them finish for a moment,
// then sends them SIGTERM unless a signal has already asked them to stop, and at last kills them.
func (j *job) stopLeftovers() {
	ended := j.waitForAll(time.After(drainTime))
	if ended {
		return
	}
	fmt.Fprintln(j.stderr, "idem: stopping what the command has left running, since it must not outlive the lock:", j.guardian.processes)
	if !j.stopping {
		j.forward(syscall.SIGTERM)
		j.waitForAll(time.After(drainTime))
	}
	j.guardian.killAll()
	j.waitForAll(nil)
}

// waitForAll reports whether the guardian has ended before the timeout. It ends with the last of the command's processes.
func (j *job) waitForAll(timeout <-chan time.Time) bool {
	for {
		select {
		case caught := <-j.signals:
			j.forward(caught)
		case <-j.guardian.states: // no state follows the command's end, so the channel is closed
			return true
		case <-timeout:
			return false
		}
	}
}
