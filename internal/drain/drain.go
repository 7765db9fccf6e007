// Package drain lets a shutdown wait for work in flight. The engine and the locker both use it.
//
// The owner counts its work in atomic counters, and asks [Shutdown.Started] before it takes on more.
// A sync.WaitGroup would not do, because running work may start nested work during the wait, and the wait has a deadline.
package drain

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// Shutdown is the state of one owner's shutdown: not started, started, or stopped.
type Shutdown struct {
	started  atomic.Bool
	idle     chan struct{} // signalled when a counter reaches zero after Start
	stopOnce sync.Once
	stopped  chan struct{}
}

// New returns a Shutdown that has not started.
func New() *Shutdown {
	return &Shutdown{idle: make(chan struct{}, 1), stopped: make(chan struct{})}
}

// Start marks the shutdown as started.
func (s *Shutdown) Start() { s.started.Store(true) }

// Started reports whether Start has been called.
func (s *Shutdown) Started() bool { return s.started.Load() }

// CountDown takes one piece of finished work off a counter, and wakes Wait if that was the last.
func (s *Shutdown) CountDown(counter *atomic.Int64) {
	left := counter.Add(-1)
	if left == 0 && s.Started() {
		s.wake()
	}
}

func (s *Shutdown) wake() {
	select {
	case s.idle <- struct{}{}:
	default:
	}
}

// Wait waits until all counters are zero or Stop is called. If ctx ends first, it returns the cause.
// It reads the counters in order, so a counter whose work can add to another must come before that one.
func (s *Shutdown) Wait(ctx context.Context, counters ...*atomic.Int64) error {
	defer s.wake() // passes the signal on to a concurrent Wait
	for slices.ContainsFunc(counters, func(counter *atomic.Int64) bool { return counter.Load() > 0 }) {
		select {
		case <-s.idle:
		case <-s.stopped:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Stop closes Stopped. It may be called more than once.
func (s *Shutdown) Stop() { s.stopOnce.Do(func() { close(s.stopped) }) }

// Stopped is closed when the owner's background work must end.
func (s *Shutdown) Stopped() <-chan struct{} { return s.stopped }
