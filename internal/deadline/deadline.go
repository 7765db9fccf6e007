// Package deadline puts a time limit on calls to a store, and retries them. Calls that start
// close together share one time limit, so that a call costs no timer.
package deadline

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"
)

// Slack is how much longer than its limit a call may get.
const Slack = 100 * time.Millisecond

// Shared hands out contexts with a time limit. It is safe for concurrent use. Set Limit before the first use.
type Shared struct {
	Limit time.Duration
	// Values, if set, adds its values to the contexts. It must never be cancelled.
	Values  context.Context
	current atomic.Pointer[context.Context]
}

// Context returns a context that ends between Limit and Limit+Slack from now.
// It has the values of the caller's context, so that traces reach the store, but not the caller's cancellation.
func (s *Shared) Context(caller context.Context) context.Context {
	if caller == context.Background() {
		return s.timeLimit()
	}
	return &withValues{s.timeLimit(), caller}
}

type withValues struct {
	context.Context
	values context.Context
}

// Value asks the time limit first, because package context finds the source of a cancellation through Value.
func (c *withValues) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.values.Value(key)
}

func (s *Shared) timeLimit() context.Context {
	if ctx := s.current.Load(); ctx != nil {
		return *ctx
	}
	ctx, cancel := context.WithTimeout(cmp.Or(s.Values, context.Background()), s.Limit+Slack)
	s.current.Store(&ctx)
	time.AfterFunc(Slack, func() {
		s.current.CompareAndSwap(&ctx, nil)
		time.AfterFunc(s.Limit+Slack, cancel)
	})
	return ctx
}
