package lock

import (
	"context"
	"time"
)

// Backend stores locks. Every store is a Backend, and package zklock has one for ZooKeeper.
// Package locktest checks that an implementation follows the rules given here.
//
// A lock has at most one holder, and a queue of waiters. The holder and each waiter
// expire at a time on the back end's clock, unless their owner extends that time.
type Backend interface {
	// ChangeLock applies a change atomically. The same change may be sent twice, which must be harmless.
	// ChangeLock must return when ctx ends. An error that is an [*idem.Error] means that nothing was
	// changed. After any other error, the change may or may not have been applied.
	ChangeLock(ctx context.Context, change Change) (Outcome, error)

	// WatchLock calls wake whenever a release leaves the lock free, with the owner that is first
	// in the queue, until stop is called. wake does not block. Calls may be lost, since waiters also poll.
	WatchLock(id ID, wake func(next Owner)) (stop func())
}

// ID names a lock. It is a hash of the namespace and the name.
type ID [16]byte

// Owner is a random value that identifies one attempt to get a lock. The zero Owner means nobody.
type Owner [16]byte

// Change is one atomic operation on a lock. It has either a Renew, or a Release, an Acquire or both.
// If it has both, the Release is applied first.
type Change struct {
	ID ID
	// Renew keeps the lock for at least Lease from now, if this owner holds it. It never shortens the lease.
	Renew Owner
	// Release removes this owner, whether it is the holder or a waiter.
	Release Owner
	// Acquire gives this owner the lock for at least Lease from now, if it holds the
	// lock already, or if the lock is free and nobody in the queue has waited longer.
	Acquire Owner
	Lease   time.Duration
	// Since is when Acquire began to wait, by the caller's clock. It decides the order of the queue.
	Since time.Time
	// Stay is how long Acquire stays in the queue if it does not get the lock. The back end may
	// keep it for as little as half of that time. With zero, Acquire does not join the queue.
	Stay time.Duration
}

// Outcome is the result of a [Change].
type Outcome struct {
	// Held is true if Renew or Release was the holder.
	Held bool
	// Token is the fencing token if Acquire now holds the lock, and otherwise zero.
	// It is larger than every earlier token of that lock.
	Token int64
}
