package lock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/deadline"
)

// waiterLease is how long the back end keeps a waiter that has stopped polling, and so how long a dead waiter can hold
// up the queue. A live waiter that is dropped gets its place back at its next poll, since that has its time of arrival.
const waiterLease = time.Second

var errSlow = errors.New("its answer took most of the lease")

// runner is the state of the goroutine that talks to the back end for a queue. A queue has at most one runner at a
// time, so these fields need no mutex. The runner works in steps, each of which is one change in the back end.
//
// The callers of Lock and Unlock act as the runner themselves when they can, and a queue has no runner between a grant
// and its first renewal. So a lock that is free and is held briefly needs no goroutine of its own.
type runner struct {
	registered   *attempt  // the attempt that the back end may have, as the holder or as a waiter
	firstRefused time.Time // when the back end first refused the registered waiter
	timer        *time.Timer
	unwatch      func()
}

// run takes steps until the queue is removed or idle.
func (q *queue) run() {
	for more := true; more; {
		q.waitForNextStep()
		more = q.step()
	}
}

// stepInline takes one step in the caller's goroutine, and leaves any further steps to a new goroutine.
func (q *queue) stepInline() {
	more := q.step()
	if more {
		go q.run()
	}
}

// step releases the attempt that is leaving and asks for the lock for the first waiter. It does both in one change, so
// passing the lock on within this process takes one round trip. It reports whether the queue still needs its runner.
func (q *queue) step() (more bool) {
	front, leaving := q.beginStep()
	if front == nil && leaving == nil {
		return q.removeIfEmpty()
	}
	wasRegistered := front != nil && front == q.registered
	outcome, sent, inDoubt, err := q.sendChange(front, leaving)
	q.registered = nil
	if leaving != nil {
		if err != nil {
			q.releaseInBackground(leaving)
		}
		// If a reply was lost, an earlier try may have released the lock, so Held is no sign of a loss.
		leaving.finishRelease(err != nil || inDoubt || outcome.Held)
	}
	switch {
	case err != nil:
		if front != nil && (inDoubt || wasRegistered) {
			q.releaseInBackground(front)
		}
		// A slow answer fails only the first waiter, since the others may have longer leases.
		q.failWaiters(q.core.storeFailed(err), func(a *attempt) bool { return a == front || !errors.Is(err, errSlow) })
	case outcome.Token != 0:
		return q.noteGrant(front, outcome.Token, sent)
	case front != nil:
		q.noteRefusal(front)
		if !wasRegistered {
			q.firstRefused = time.Now()
		}
	}
	return q.removeIfEmpty()
}

// beginStep returns the first waiter, and the attempt that must be removed from the back end. Either may be nil.
func (q *queue) beginStep() (front, leaving *attempt) {
	q.shard.mu.Lock()
	defer q.shard.mu.Unlock()
	if first := q.waiters.Front(); first != nil {
		front, _ = first.Value.(*attempt)
	}
	q.holder, q.asking, q.refused = nil, front, false
	if q.registered != front {
		leaving = q.registered
	}
	return front, leaving
}

// removeIfEmpty removes the queue if it has nothing left to do. It reports whether the queue still needs its runner.
func (q *queue) removeIfEmpty() (more bool) {
	q.shard.mu.Lock()
	if q.registered != nil || q.waiters.Len() > 0 {
		q.shard.mu.Unlock()
		return true
	}
	delete(q.shard.queues, q.id)
	q.shard.mu.Unlock()
	if q.unwatch != nil {
		q.unwatch()
	}
	q.core.shutdown.CountDown(&q.core.openQueues)
	return false
}

// sendChange sends a step's change, with retries. sent is when the last try was sent, from which the lease is timed.
// inDoubt says that some try may have been applied although its reply did not arrive.
func (q *queue) sendChange(front, leaving *attempt) (outcome Outcome, sent time.Time, inDoubt bool, err error) {
	change := Change{ID: q.id}
	if leaving != nil {
		change.Release = leaving.owner
	}
	if front != nil {
		change.Acquire, change.Lease, change.Since = front.owner, front.policy.grantLease(), front.arrived
		if front.policy.Wait > 0 {
			change.Stay = waiterLease
		}
	}
	inDoubt, err = q.core.calls.Retry(context.Background(), deadline.FewTries, changedNothing, func(ctx context.Context) (err error) {
		if front != nil {
			sent = time.Now()
		}
		outcome, err = q.core.backend.ChangeLock(ctx, change)
		if err == nil && outcome.Token != 0 && time.Since(sent) > front.policy.Lease/2 {
			return errSlow
		}
		return err
	})
	return outcome, sent, inDoubt, err
}

// changedNothing reports whether a back end's error says that the change was certainly not applied.
func changedNothing(err error) bool {
	_, refused := errors.AsType[*idem.Error](err)
	return refused
}

// releaseInBackground keeps trying to remove an attempt from the back end, until it would have expired there anyway.
func (q *queue) releaseInBackground(a *attempt) {
	c, change := q.core, Change{ID: q.id, Release: a.owner}
	expires := time.Now().Add(max(a.policy.grantLease(), waiterLease))
	c.inFlight.Add(1)
	go func() {
		defer c.leave()
		deadline.Persist(c.shutdown.Stopped(), func() bool {
			_, err := c.backend.ChangeLock(c.calls.Context(context.Background()), change)
			return err == nil || time.Now().After(expires)
		})
	}()
}

// failWaiters refuses the chosen waiters after the back end has failed.
func (q *queue) failWaiters(refusal error, chosen func(*attempt) bool) {
	q.shard.mu.Lock()
	defer q.shard.mu.Unlock()
	q.refuseWaiters(refusal, chosen)
	q.overdue = slices.DeleteFunc(q.overdue, chosen)
}

// noteRefusal records that the back end has not given the lock to the first waiter.
func (q *queue) noteRefusal(front *attempt) {
	q.shard.mu.Lock()
	defer q.shard.mu.Unlock()
	q.refused = true
	if front.policy.Wait > 0 {
		q.registered = front
	}
	q.refuseOverdue()
}

// noteGrant makes a waiter the holder, and leaves the queue idle until the first renewal. If the waiter
// has given up meanwhile, noteGrant reports that the runner is still needed, to release the lock.
func (q *queue) noteGrant(a *attempt, token int64, sent time.Time) (more bool) {
	q.shard.mu.Lock()
	defer q.shard.mu.Unlock()
	q.registered = a
	if !a.isWaiting() {
		return true
	}
	a.token, q.holder = token, a
	a.renewedAt(sent)
	q.answer(a)
	q.refuseOverdue()
	q.idle = time.AfterFunc(a.policy.Lease/3, q.runIfIdle)
	return false
}

func (q *queue) runIfIdle() {
	q.shard.mu.Lock()
	isRunner := q.becomeRunner()
	q.shard.mu.Unlock()
	if isRunner {
		q.run()
	}
}

// becomeRunner makes the caller the runner if the queue is idle, and reports whether it has. The caller holds the shard's mutex.
func (q *queue) becomeRunner() bool {
	if q.idle == nil {
		return false
	}
	q.idle.Stop()
	q.idle = nil
	return true
}
