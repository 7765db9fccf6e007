package lock

import (
	"context"
	"time"
)

// Backend keeps locks. Every store is one, and so is package zklock's. Package locktest checks these rules.
//
// A lock has at most one holder, and a queue. Each of them has a time, by the
// back end's clock, at which it is gone unless its owner has asked again.
type Backend interface {
	// ChangeLock is atomic, safe to repeat, and returns when its context ends. An error
	// that is an [*idem.Error] says that it certainly changed nothing.
	ChangeLock(ctx context.Context, change Change) (Outcome, error)

	// WatchLock calls wake, which does not block, when a release has left the lock
	// free with next at the front of its queue. Calls may be lost, since waiters also ask.
	WatchLock(id ID, wake func(next Owner)) (stop func())
}

// ID names a lock. It is a hash of the namespace and the name.
type ID [16]byte

// Owner is one random attempt to get a lock. The zero one is nobody.
type Owner [16]byte

// Change is one step on a lock. It has a Renew, or else a Release, an Acquire or both, in that order.
type Change struct {
	ID ID
	// Renew, if it holds the lock, keeps it for at least Lease from now.
	Renew Owner
	// Release leaves the lock or its queue.
	Release Owner
	// Acquire gets the lock for at least Lease from now, if it has it already, or if
	// the lock is free and nobody in the queue has waited longer.
	Acquire Owner
	Lease   time.Duration
	// Since is when Acquire began to wait, by the caller's clock.
	Since time.Time
	// Stay, unless zero, keeps an Acquire that fails in the queue, for between half of that and all of it.
	Stay time.Duration
}

// Outcome is what a [Change] found and did.
type Outcome struct {
	// Held says that Renew or Release was the holder.
	Held bool
	// Token, unless zero, says that Acquire is the holder. It is larger than every earlier one for the lock.
	Token int64
}
