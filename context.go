package idem

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"
)

// Attempt returns which attempt at its operation the work under ctx is. It is 1 at first, and higher
// when an earlier attempt may have had an effect or has finished steps. Outside guarded work it is 0.
func Attempt(ctx context.Context) int {
	if run := runFrom(ctx); run != nil {
		return int(run.attempt)
	}
	return 0
}

type runKey struct{}

func runFrom(ctx context.Context) *Run {
	run, _ := ctx.Value(runKey{}).(*Run)
	return run
}

// runsAround yields the guarded work that ctx belongs to, from the innermost out.
func runsAround(ctx context.Context) iter.Seq[*Run] {
	return func(yield func(*Run) bool) {
		for run := runFrom(ctx); run != nil && yield(run); {
			run = runFrom(run.ctx.values)
		}
	}
}

// runContext is the context of guarded work. It has the caller's values but not the caller's cancellation.
// It starts its timer only when someone waits for it to end, which short work never does.
type runContext struct {
	values   context.Context
	run      *Run
	deadline time.Duration

	mu    sync.Mutex
	cause error
	timed *timedContext
}

type timedContext struct {
	context.Context
	stop func(cause error)
}

func (c *runContext) Deadline() (time.Time, bool) { return c.run.engine.epoch.Add(c.deadline), true }
func (c *runContext) Done() <-chan struct{}       { return c.start().Done() }

func (c *runContext) Err() error {
	c.mu.Lock()
	live := c.cause == nil && c.timed == nil
	c.mu.Unlock()
	if live && c.run.engine.now() < c.deadline {
		return nil
	}
	return c.start().Err()
}

func (c *runContext) Value(key any) any {
	if key == (runKey{}) {
		return c.run
	}
	// Package context finds causes and parents through Value, after Done or Err.
	c.mu.Lock()
	timed := c.timed
	c.mu.Unlock()
	if timed == nil {
		return c.values.Value(key)
	}
	return timed.Value(key)
}

func (c *runContext) start() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timed == nil {
		deadline, _ := c.Deadline()
		cancellable, cancel := context.WithCancelCause(context.WithoutCancel(c.values))
		if c.cause != nil {
			cancel(c.cause)
		}
		timed, stopTimer := context.WithDeadlineCause(cancellable, deadline, ErrRunTimeout)
		c.timed = &timedContext{timed, func(cause error) { cancel(cause); stopTimer() }}
	}
	return c.timed.Context
}

func (c *runContext) cancel(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cause != nil {
		return
	}
	c.cause = cause
	if c.timed != nil {
		c.timed.stop(cause)
	}
}

// interruption returns why the engine has cancelled the work, or nil.
func (c *runContext) interruption() error {
	c.mu.Lock()
	cause := c.cause
	c.mu.Unlock()
	switch {
	case c.run.engine.now() >= c.deadline:
		return ErrRunTimeout
	case errors.Is(cause, context.Canceled): // settled, which is no interruption
		return nil
	}
	return cause
}
