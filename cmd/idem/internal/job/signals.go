package job

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// Signals receives the signals that are sent to this process and are meant for the command.
type Signals chan os.Signal

// CatchSignals starts to catch those signals. A signal that this process was told to ignore, as by nohup, stays ignored.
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

// Interrupt is for the time before the command runs. It returns a context that ends at the first signal, and a function
// that stops the watch. That function returns the exit status for the signal, or 0 if none has come.
func (s Signals) Interrupt(ctx context.Context) (_ context.Context, stop func() int) {
	ctx, cancel := context.WithCancelCause(ctx)
	stopping, status := make(chan struct{}), make(chan int, 1)
	go func() {
		select {
		case caught := <-s:
			number, _ := caught.(syscall.Signal)
			status <- signalStatus(number)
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
