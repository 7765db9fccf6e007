package lock

import (
	"context"
	"time"

	"github.com/idem/idem/internal/deadline"
)

const minPoll, maxPoll = time.Millisecond, 50 * time.Millisecond

// waitForNextStep is what the runner does between steps. If this process holds the lock, it renews the lock
// until the grant ends. If the first waiter has been refused, it sleeps until a notification or the next poll.
func (q *queue) waitForNextStep() {
	q.shard.mu.Lock()
	holder := q.holder
	holding := holder != nil && holder.ended == nil
	waiting := q.refused && q.asking.isWaiting()
	if q.wakeup == nil && (holding || waiting) {
		q.wakeup = make(chan struct{}, 1)
	}
	q.shard.mu.Unlock()
	switch {
	case holder != nil:
		if holding {
			q.watchdog(holder)
		}
		q.core.leave()
		if !holder.mustRelease {
			q.registered = nil // the next step sends no release, so the lock is left to expire
		}
	case !waiting:
	case q.unwatch == nil:
		// The lock may have been released before the watch began, so the next poll follows at once.
		q.unwatch = q.core.backend.WatchLock(q.id, q.notify)
	default:
		// The pause grows with the time waited, so a lock that changes hands quickly is polled often.
		q.sleep(min(max(time.Since(q.firstRefused)/4, minPoll), maxPoll))
	}
}

// notify wakes the runner if the back end says that this queue's first waiter is next.
func (q *queue) notify(next Owner) {
	q.shard.mu.Lock()
	defer q.shard.mu.Unlock()
	if q.asking != nil && q.asking.owner == next {
		signal(q.wakeup)
	}
}

// sleep returns after d, or sooner if the runner is woken.
func (q *queue) sleep(d time.Duration) {
	if q.timer == nil {
		q.timer = time.NewTimer(d)
	} else {
		q.timer.Reset(d)
	}
	select {
	case <-q.timer.C:
	case <-q.wakeup:
		q.timer.Stop()
	}
}

// watchdog renews the holder's lock after each third of its lease, and returns when the grant has ended.
func (q *queue) watchdog(a *attempt) {
	var untilRetry time.Duration
	for {
		if ended := a.lockAndCheckLease(); ended != nil {
			return
		}
		untilDue := max(a.policy.Lease/3-a.age(), untilRetry)
		switch {
		case a.policy.Fixed:
			q.sleep(a.left())
		case untilDue > 0:
			q.sleep(min(untilDue, a.left()))
			untilRetry = 0
		default:
			if err := a.renewInTime(); err != nil {
				_ = q.core.storeFailed(err) // which logs it
				untilRetry = min(a.policy.Lease/20, time.Second)
			}
		}
	}
}

// renewInTime makes one try at a renewal.
func (a *attempt) renewInTime() error {
	// The holder's context must end on time, however long the back end takes.
	expiry := time.AfterFunc(a.left(), func() { _ = a.lockAndCheckLease() })
	defer expiry.Stop()
	// A call that hangs must leave time for another try.
	ctx, cancel := context.WithTimeout(context.Background(), min(deadline.CallTime, a.policy.Lease/3))
	defer cancel()
	return a.renew(ctx, a.policy.renewalLease())
}
