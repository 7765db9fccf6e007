//go:build unix

package job

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// guardian is a process that kills the group if this one is killed or stopped, since nothing would then renew its lock.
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

// watch keeps telling the guardian how long the group may run, until that is dismissed.
func (g *guardian) watch(group int, hold Hold) {
	tell := func() (left time.Duration, err error) {
		left = hold.Left()
		_, err = fmt.Fprintln(g.orders, group, time.Now().Add(left).UnixNano())
		return left, err
	}
	left, err := tell()
	go func() {
		for ; err == nil && left > 0; left, err = tell() {
			time.Sleep(min(left/10+time.Millisecond, time.Second))
		}
	}()
}

func (g *guardian) dismiss() {
	// These fail for a process that has ended, and for one that was killed.
	_ = g.cmd.Process.Kill()
	_ = g.cmd.Wait()
}

// Guard reads lines with a group's id and a time. It kills that group at the latest such time, or when its input ends.
func Guard(orders io.Reader) {
	signal.Ignore(forwarded...) // as from pkill, or a service manager
	var g group
	var timer *time.Timer
	for lines := bufio.NewScanner(orders); lines.Scan(); {
		var until int64
		if _, err := fmt.Sscan(lines.Text(), &g.id, &until); err != nil || g.id <= 1 {
			return
		}
		if timer != nil {
			timer.Stop()
		}
		// The pause lets an order that is out of date be followed by the next.
		timer = time.AfterFunc(max(time.Until(time.Unix(0, until)), 5*time.Millisecond), (&group{id: g.id}).kill)
	}
	if timer != nil {
		g.kill()
	}
}
