// Package budget counts a shared resource against a limit.
package budget

import (
	"runtime/debug"
	"sync/atomic"
)

// These are the default limits on the calls in flight, and on the duplicates that wait.
const (
	DefaultInFlight = 100_000
	DefaultWaiters  = 20_000
)

// Fit returns limit, or the process's memory limit (GOMEMLIMIT) divided by divisor if that is less.
// Defaults must fit, because a process that is killed for lack of memory leaves all its running work unknown.
func Fit(limit, divisor int64) int64 { return max(min(limit, debug.SetMemoryLimit(-1)/divisor), 1) }

// Budget counts what is in use of a resource. It is safe for concurrent use. Set Limit before the first use.
type Budget struct {
	Limit int64
	// All cores write used. The padding gives it a cache line of its own, so that it does not slow down the neighbouring fields.
	_    [56]byte
	used atomic.Int64
	_    [56]byte
}

// Take reserves n, or nothing if that would pass the limit.
func (b *Budget) Take(n int64) bool { return b.TakeUpTo(n, b.Limit) }

// TakeUpTo is Take with another limit, for work that has already been admitted.
func (b *Budget) TakeUpTo(n, limit int64) bool {
	used := b.used.Add(n)
	if used > limit {
		b.used.Add(-n)
		return false
	}
	return true
}

// Add reserves n even if that passes the limit. A negative n gives back what was reserved.
func (b *Budget) Add(n int64) { b.used.Add(n) }

// Used returns what is reserved now.
func (b *Budget) Used() int64 { return b.used.Load() }

// Spent reports whether nothing is left.
func (b *Budget) Spent() bool { return b.used.Load() >= b.Limit }
