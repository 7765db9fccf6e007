// Package deadline times and repeats calls to a store. Those that start close
// together share one time limit, so that a call costs no timer.
package deadline

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"
)

// Slack is how much longer than its limit a call may get.
const Slack = 100 * time.Millisecond

// Shared is safe for concurrent use. Set Limit before the first use.
type Shared struct {
	Limit time.Duration
	// Values, if set, gives the contexts their values. It must never end.
	Values  context.Context
	current atomic.Pointer[context.Context]
}

// Context has no values of the caller's, and ends between Limit and Limit+Slack from now.
func (s *Shared) Context() context.Context {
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
