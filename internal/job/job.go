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
	"time"
)

// GuardianCommand is the argument with which this program must call [Guard].
const GuardianCommand = "lock-guardian"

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

// Hold is what the command runs under.
type Hold interface {
	// Context ends when the command must be killed.
	Context() context.Context
	// Left is how soon that will be, if this process stops running.
	Left() time.Duration
}

// Run returns the command's exit status as a shell would, or why it could not be
// started. After a signal, nothing of the command's group outlives Run.
func Run(cmd *exec.Cmd, signals Signals, hold Hold) (status int, err error) {
	g, err := start(cmd, hold)
	if err != nil {
		return 0, err
	}
	defer g.release()
	defer context.AfterFunc(hold.Context(), g.kill)()
	ended := make(chan syscall.WaitStatus, 1)
	go func() { ended <- g.wait() }()
	for signalled := false; ; {
		select {
		case caught := <-signals:
			signalled = g.forward(caught) || signalled
		case how := <-ended:
			if status = how.ExitStatus(); how.Signaled() {
				status = statusOf(how.Signal())
			}
			g.finish(status, signalled || how.Signaled())
			return status, nil
		}
	}
}
