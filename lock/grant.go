package lock

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/idem/idem/internal/deadline"
)

// ErrLost says that a lock was not held to the end, so someone else may have had it meanwhile.
// It is also the cause of the lock's context; see [context.Cause].
var ErrLost = errors.New("lock: the lock was lost")

var (
	errRanOut     = fmt.Errorf("%w: its fixed lease ran out", ErrLost)
	errNotRenewed = fmt.Errorf("%w: its lease could not be renewed in time", ErrLost)
	errForgotten  = fmt.Errorf("%w: the store no longer had it", ErrLost)
	errShutDown   = fmt.Errorf("%w: the locker was shut down", ErrLost)
	errAbandoned  = fmt.Errorf("%w: it was abandoned", ErrLost)
	errUnlocked   = errors.New("lock: the lock has been unlocked")
)

// grant is the state of an attempt that has got the lock. The shard's mutex guards it.
type grant struct {
	token    int64
	renewed  atomic.Int64 // when the latest successful renewal was sent, as a duration after the attempt's arrival
	holdEnds time.Time    // when the policy's Hold has passed; zero until the caller has been given the lock
	first    Lock         // the first entry, kept here to save an allocation
	entries  []*Lock      // the entries that are still open
	ended    error        // why the grant has ended, or nil

	mustRelease bool          // the runner must release the lock, instead of leaving it to expire
	releaseDone chan struct{} // closed after the release; made only if Unlock waits for another goroutine to send it
	wasHeld     bool          // the release did not find the lock lost
}

func (a *attempt) renewedAt(sent time.Time) { a.renewed.Store(int64(sent.Sub(a.arrived))) }

// age is the time since the latest successful renewal was sent.
func (a *attempt) age() time.Duration { return time.Since(a.arrived) - time.Duration(a.renewed.Load()) }

// left is the time until the lock counts as lost. That is a tenth of the lease before the back end
// frees it, which allows for clocks that run at different speeds and gives the work time to stop.
func (a *attempt) left() time.Duration { return a.policy.Lease/10*9 - a.age() }

func (a *attempt) errExpired() error {
	if a.policy.Fixed {
		return errRanOut
	}
	return errNotRenewed
}

// checkLease ends the grant if its time is up, and returns why the grant has ended, or nil. It reads the clock,
// because a process that was paused may run the holder before any timer fires. The caller holds the shard's mutex.
func (a *attempt) checkLease() error {
	if a.ended == nil && a.left() <= 0 {
		a.lose(a.errExpired())
	}
	return a.ended
}

// lockAndCheckLease is checkLease for a caller that does not hold the shard's mutex.
func (a *attempt) lockAndCheckLease() error {
	a.queue.shard.mu.Lock()
	defer a.queue.shard.mu.Unlock()
	return a.checkLease()
}

// lose ends the grant and reports the loss, unless the grant has ended already.
func (a *attempt) lose(cause error) {
	if a.ended == nil {
		a.end(cause)
		// This runs in a goroutine so that a slow logger does not keep the shard locked.
		go a.queue.core.reportLoss(a.name, a.token, cause)
	}
}

// end cancels the contexts of the open entries, and has the queue move on to its next waiter.
func (a *attempt) end(cause error) {
	a.ended = cause
	for _, entry := range a.entries {
		entry.cancel(cause)
	}
	isRunner := a.queue.becomeRunner()
	if isRunner {
		go a.queue.run()
	} else {
		signal(a.queue.wakeup)
	}
}

// renew extends the lock in the back end, and ends the grant if the back end no longer has it.
// With a lease of zero, it only checks.
func (a *attempt) renew(ctx context.Context, lease time.Duration) error {
	q, sent := a.queue, time.Now()
	outcome, err := q.core.backend.ChangeLock(ctx, Change{ID: q.id, Renew: a.owner, Lease: lease})
	if err != nil {
		return err
	}
	q.shard.mu.Lock()
	defer q.shard.mu.Unlock()
	ended := a.checkLease()
	switch {
	case ended != nil: // a late renewal does not revive the grant
	case !outcome.Held:
		a.lose(errForgotten)
	case lease > 0:
		a.renewedAt(sent)
	}
	return nil
}

// firstEntry gives the caller its lock, unless the caller's context has ended or the lock is lost already.
func (a *attempt) firstEntry(ctx context.Context) (*Lock, error) {
	held, err := a.enter(ctx, &a.first)
	if err != nil {
		// The error must not wrap ErrLost, which would tell the caller that its work has run.
		return nil, a.queue.core.storeFailed(errors.New(err.Error()))
	}
	if ctx.Err() != nil {
		go held.Unlock() //nolint:errcheck // the caller has left
		return nil, ctx.Err()
	}
	if a.policy.Hold > 0 {
		a.holdEnds = time.Now().Add(a.policy.Hold)
	}
	return held, nil
}

// reenter opens a further entry. It returns nil and no error if the lock has
// been unlocked: the caller's context has outlived it, and the caller must take it anew.
func (a *attempt) reenter(ctx context.Context) (*Lock, error) {
	held, err := a.enter(ctx, new(Lock))
	if errors.Is(err, errUnlocked) {
		return nil, nil
	}
	if err == nil && ctx.Err() != nil {
		_ = held.Unlock() // nothing was done under it
		return nil, ctx.Err()
	}
	return held, err
}

// enter sets held up as an entry of this grant, or returns why the grant has ended.
func (a *attempt) enter(ctx context.Context, held *Lock) (*Lock, error) {
	held.attempt, held.outer, held.ctx.lock = a, lockFrom(ctx), held
	held.ctx.Context, held.cancel = context.WithCancelCause(ctx)
	a.queue.shard.mu.Lock()
	ended := a.checkLease()
	if ended == nil {
		a.entries = append(a.entries, held)
	}
	a.queue.shard.mu.Unlock()
	if ended != nil {
		held.cancel(ended)
		return nil, ended
	}
	return held, nil
}

// finishRelease records the back end's answer to the release, and wakes an Unlock that is waiting for it.
func (a *attempt) finishRelease(wasHeld bool) {
	a.queue.shard.mu.Lock()
	defer a.queue.shard.mu.Unlock()
	a.wasHeld = wasHeld
	if a.releaseDone != nil {
		close(a.releaseDone)
	}
}

// keepUntilHoldEnds makes the lock expire when the policy's Hold ends. It returns false if the lock was found lost.
//
// A renewal cannot shorten a lease. So one atomic change passes the lock to a new owner that nobody uses, with a lease
// of the right length. That owner claims to have waited for years, which puts it ahead of every real waiter.
// If the change fails, the lock expires with its present lease, and that covers the Hold too.
func (a *attempt) keepUntilHoldEnds() (wasHeld bool) {
	c := a.queue.core
	defer c.leave()
	change := Change{ID: a.queue.id, Release: a.owner, Acquire: newOwner(), Since: a.arrived.Add(-10 * maxExtraTime)}
	var outcome Outcome
	inDoubt, err := c.calls.Retry(context.Background(), deadline.FewTries, changedNothing, func(ctx context.Context) (err error) {
		change.Lease = max(time.Until(a.holdEnds), 0) + time.Millisecond // some back ends round down to milliseconds
		outcome, err = c.backend.ChangeLock(ctx, change)
		return err
	})
	if err != nil {
		_ = c.storeFailed(err) // which logs it
	}
	return err != nil || inDoubt || outcome.Held
}
