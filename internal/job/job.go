// Package job runs a command as a group of processes that can be signalled and killed as one.
package job

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
)

// Signals are those that a command is to get in place of this process.
type Signals chan os.Signal

// CatchSignals leaves alone those that this process was told to ignore, as by nohup.
func CatchSignals() Signals {
	signals := make(Signals, 8)
	for _, caught := range forwarded {
		if !signal.Ignored(caught) {
			signal.Notify(signals, caught)
		}
	}
	return signals
}

// Release undoes CatchSignals.
func (s Signals) Release() { signal.Stop(s) }

// Interrupt returns a context that the first signal ends, unless stop comes before it.
// stop returns the exit status for that signal, or 0.
func (s Signals) Interrupt(ctx context.Context) (_ context.Context, stop func() int) {
	ctx, cancel := context.WithCancelCause(ctx)
	stopping, status := make(chan struct{}), make(chan int, 1)
	go func() {
		select {
		case caught := <-s:
			number, _ := caught.(syscall.Signal)
			status <- statusOf(number)
			cancel(errors.New(caught.String()))
		case <-stopping:
			status <- 0
		}
	}()
	return ctx, sync.OnceValue(func() int {
		close(stopping)
		return <-status
	})
}

func statusOf(killer syscall.Signal) int { return 128 + int(killer) }

// Run returns the command's exit status as a shell would, or why it could not be started. The
// command must have a context, whose end kills the group. After a signal, nothing of the group outlives Run.
func Run(cmd *exec.Cmd, signals Signals) (status int, err error) {
	g, err := start(cmd)
	if err != nil {
		return 0, err
	}
	defer g.release()
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for signalled := false; ; {
		select {
		case caught := <-signals:
			signalled = signalled || stops(caught)
			g.signal(caught)
		case err := <-ended:
			if cmd.ProcessState == nil { // otherwise that says it all
				return 0, err
			}
			how, _ := cmd.ProcessState.Sys().(syscall.WaitStatus)
			if signalled || how.Signaled() {
				g.drain()
			}
			if how.Signaled() {
				return statusOf(how.Signal()), nil
			}
			return how.ExitStatus(), nil
		}
	}
}
