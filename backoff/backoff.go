// Package backoff computes the pauses between the attempts at something that keeps failing.
// The engine, the stores and the adapters all use it, and so can an adapter or a store of your own.
package backoff

import (
	"math/rand/v2"
	"time"
)

// Exponential describes pauses that double after each failure, up to a limit.
type Exponential struct {
	// First is the pause after the first failure, and Longest is the limit.
	First, Longest time.Duration
	// Jitter is the largest share of a pause, from 0 to 1, that is taken off at random,
	// so that callers who failed together do not retry together. Default: 0.
	Jitter float64
}

// Pause returns how long to wait after the given number of failures, which starts at 1. It is never negative.
func (e Exponential) Pause(failures int) time.Duration {
	doublings, pause := max(failures-1, 0), e.Longest
	if e.First <= e.Longest>>doublings { // compared this way round, nothing overflows
		pause = max(e.First, 0) << doublings
	}
	pause = max(pause, 0)
	return pause - time.Duration(rand.Float64()*e.Jitter*float64(pause))
}

// Sleep waits for the pause and reports true, or reports false as soon as stop is closed.
// To stop with a context, pass ctx.Done().
func Sleep(stop <-chan struct{}, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-stop:
		return false
	}
}
