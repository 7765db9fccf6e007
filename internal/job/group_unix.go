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

	"golang.org/x/sys/unix"
)

var forwarded = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}

func stops(caught os.Signal) bool { return caught != syscall.SIGUSR1 && caught != syscall.SIGUSR2 }

// drainTime is how long the rest of a group has to stop, once its first process has.
const drainTime = 5 * time.Second

type group struct {
	id       int
	guardian *guardian
	terminal *os.File // which the group has been given
}

func start(cmd *exec.Cmd) (_ *group, err error) {
	g := &group{terminal: foregroundTerminal(cmd)}
	if g.guardian, err = startGuardian(); err != nil {
		return nil, fmt.Errorf("start the process that stops the command if this one is killed: %s", err.Error())
	}
	// Suspended, this process could neither renew the lock nor stop the command.
	signal.Ignore(syscall.SIGTSTP)
	if cmd.SysProcAttr = (&syscall.SysProcAttr{Setpgid: true}); g.terminal != nil {
		cmd.SysProcAttr.Foreground, cmd.SysProcAttr.Ctty = true, int(g.terminal.Fd())
	}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Start(); err != nil {
		g.release()
		return nil, err
	}
	g.id = cmd.Process.Pid
	fmt.Fprintln(g.guardian.orders, g.id)
	return g, nil
}

// foregroundTerminal returns the terminal that the command could read from, if it is this process's to give.
func foregroundTerminal(cmd *exec.Cmd) *os.File {
	for _, stream := range []any{cmd.Stdin, cmd.Stdout} {
		file, _ := stream.(*os.File)
		owner, err := unix.IoctlGetInt(int(file.Fd()), unix.TIOCGPGRP)
		if own, _ := unix.Getpgid(0); err != nil || int32(owner) != int32(own) {
			return nil
		}
	}
	terminal, _ := cmd.Stdin.(*os.File)
	return terminal
}

// signal reports whether the group still has a process.
func (g *group) signal(s os.Signal) bool {
	number, _ := s.(syscall.Signal)
	return syscall.Kill(-g.id, number) == nil
}

func (g *group) drain() {
	for end := time.Now().Add(drainTime); time.Now().Before(end) && g.signal(syscall.Signal(0)); {
		time.Sleep(10 * time.Millisecond)
	}
	g.signal(syscall.SIGKILL)
}

func (g *group) release() {
	g.guardian.dismiss()
	if g.terminal != nil {
		signal.Ignore(syscall.SIGTTOU)
		own, _ := unix.Getpgid(0)
		_ = unix.IoctlSetPointerInt(int(g.terminal.Fd()), unix.TIOCSPGRP, own) // the terminal may be gone
	}
}

// GuardianCommand is the argument with which this program must call [Guard].
const GuardianCommand = "lock-guardian"

// guardian is a process that kills the group if this one is killed, since nothing would renew its lock.
type guardian struct {
	cmd    *exec.Cmd
	orders io.WriteCloser
}

func startGuardian() (*guardian, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	g := &guardian{cmd: exec.CommandContext(context.Background(), self, GuardianCommand)}
	g.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if g.orders, err = g.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	return g, g.cmd.Start()
}

func (g *guardian) dismiss() {
	// These fail for a process that has ended, and for one that was killed.
	_ = g.cmd.Process.Kill()
	_ = g.cmd.Wait()
}

// Guard reads a group's id, and kills that group when its input ends.
func Guard(orders io.Reader) {
	signal.Ignore(forwarded...) // as from pkill, or a service manager
	var id int
	if _, err := fmt.Fscanln(orders, &id); err == nil && id > 1 {
		_, _ = io.Copy(io.Discard, orders)
		(&group{id: id}).signal(syscall.SIGKILL)
	}
}
