//go:build unix

package job

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

var forwarded = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}

// drainTime is how long the rest of a group has to stop, once its first process has.
const drainTime = 5 * time.Second

type group struct {
	cmd      *exec.Cmd
	id       int
	hold     Hold
	guardian *guardian
	terminal terminal
}

func start(cmd *exec.Cmd, hold Hold) (_ *group, err error) {
	g := &group{cmd: cmd, hold: hold}
	if g.guardian, err = startGuardian(); err != nil {
		return nil, fmt.Errorf("start the process that stops the command if this one is killed: %s", err.Error())
	}
	// Suspended, this process could not renew the lock.
	signal.Ignore(syscall.SIGTSTP)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		g.guardian.dismiss()
		return nil, err
	}
	g.id = cmd.Process.Pid
	g.guardian.watch(g.id, hold)
	return g, nil
}

// signal reports whether the group still has a process.
func (g *group) signal(s syscall.Signal) bool { return syscall.Kill(-g.id, s) == nil }

func (g *group) kill() { g.signal(syscall.SIGKILL) }

// forward reports whether the signal asks the command to stop.
func (g *group) forward(caught os.Signal) (stops bool) {
	number, _ := caught.(syscall.Signal)
	g.signal(number)
	g.signal(syscall.SIGCONT) // or a stopped command would not act on it
	return number != syscall.SIGUSR1 && number != syscall.SIGUSR2
}

// wait gives the command the terminal when it stops for want of it, and does not let it be suspended there.
func (g *group) wait() (how syscall.WaitStatus) {
	for {
		_, err := syscall.Wait4(g.id, &how, syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return 1 << 8 // as for exit status 1
		case !how.Stopped():
			return how
		case g.terminal.lent() || (how.StopSignal() == syscall.SIGTTIN || how.StopSignal() == syscall.SIGTTOU) && g.terminal.lend(g.id):
			g.signal(syscall.SIGCONT)
		}
	}
}

// finish takes a failure at the terminal for a signal, since Ctrl-C goes to the command directly there.
func (g *group) finish(status int, signalled bool) {
	if !signalled && (status == 0 || !g.terminal.lent()) {
		return
	}
	for end := time.Now().Add(drainTime); time.Now().Before(end) && g.hold.Context().Err() == nil && g.signal(0); {
		time.Sleep(10 * time.Millisecond)
	}
	g.kill()
}

func (g *group) release() {
	g.guardian.dismiss()
	g.terminal.takeBack()
	_ = g.cmd.Wait() // it has been reaped, so this only ends its streams
}
