// Package budget counts a shared resource against a limit.
package budget

import (
	"runtime/debug"
	"sync/atomic"
)

// How many calls may be under way at once, and how many duplicates may wait.
const (
	DefaultInFlight = 100_000
	DefaultWaiters  = 20_000
)

// Fit returns a default limit, or less in a process with a memory limit: that limit divided by divisor.
// To be killed for want of memory would leave all running work unknown.
func Fit(limit, divisor int64) int64 { return max(min(limit, debug.SetMemoryLimit(-1)/divisor), 1) }

// Budget is safe for concurrent use. Set Limit before the first use.
type Budget struct {
	Limit int64
	// Cores take turns to write used. The padding keeps that from slowing the owner's other fields.
	_    [56]byte
	used atomic.Int64
	_    [56]byte
}

// Take reserves n, or nothing if that would pass the limit.
func (b *Budget) Take(n int64) bool { return b.TakeUpTo(n, b.Limit) }

// TakeUpTo is Take with another limit, for work that has already been admitted.
func (b *Budget) TakeUpTo(n, limit int64) bool {
	if b.used.Add(n) > limit {
		b.used.Add(-n)
		return false
	}
	return true
}

// Add records n whatever the limit says. A negative n gives back.
func (b *Budget) Add(n int64) { b.used.Add(n) }

// Used returns what is reserved now.
func (b *Budget) Used() int64 { return b.used.Load() }

// Spent reports whether nothing is left.
func (b *Budget) Spent() bool { return b.used.Load() >= b.Limit }
