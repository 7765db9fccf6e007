package lock

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// Lock is a lock that has been granted. It is safe for concurrent use.
//
// A holder that re-enters its lock gets a further Lock on the same grant. Each of them is called an entry.
type Lock struct {
	attempt *attempt
	outer   *Lock // the lock under whose context this one was taken, if any
	ctx     lockContext
	cancel  context.CancelCauseFunc
	closed  bool  // Unlock or Abandon has been called
	lost    error // why the lock was already lost at that time, if it was
}

// Context ends when the lock is lost or unlocked, or when the context that it was taken under ends.
// It carries the fencing token, and lets the holder re-enter the lock.
func (l *Lock) Context() context.Context { return &l.ctx }

// Token is the fencing token, which is larger than that of every earlier grant of this name.
// It has 16 digits, so it needs a BIGINT column, and is exact in JavaScript.
func (l *Lock) Token() int64 { return l.attempt.token }

// Left returns how long the lock stays held if it is not renewed again.
func (l *Lock) Left() time.Duration {
	if !l.Held() {
		return 0
	}
	return l.attempt.left()
}

// Held reports whether the lock is still held, going by its latest renewal. It does not ask the back end.
func (l *Lock) Held() bool { return l.err() == nil }

// err returns why the lock is no longer held, or nil.
func (l *Lock) err() error {
	a := l.attempt
	a.queue.shard.mu.Lock()
	defer a.queue.shard.mu.Unlock()
	if err := a.checkLease(); err != nil {
		return err
	}
	if l.closed {
		return errUnlocked
	}
	return nil
}

// Check asks the back end whether the lock is still held. Unlike [Lock.Held], it notices at once if the back
// end has lost the lock. It returns nil if the lock is held, [ErrLost] if it is lost, or the reason why it cannot tell.
func (l *Lock) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, l.attempt.queue.core.calls.Limit)
	defer cancel()
	if l.Held() {
		if err := l.attempt.renew(ctx, 0); err != nil && l.Held() {
			return fmt.Errorf("lock: ask the store: %w", err)
		}
	}
	return l.err()
}

// Unlock frees the lock, once every re-entry has been unlocked too. If the policy's Hold has not passed yet, the
// lock is freed when it has. The only error is [ErrLost], and a second call does nothing.
// Unlock returns within 5 s. If the back end does not answer by then, the release is retried in the background.
func (l *Lock) Unlock() error {
	a, q := l.attempt, l.attempt.queue
	next, lost := l.closeEntry()
	var wasHeld bool
	switch next {
	case nothingMore:
		return lost
	case keepUntilHoldEnds:
		wasHeld = a.keepUntilHoldEnds()
	case runRelease:
		q.waitForNextStep() // returns at once, since the grant has ended
		q.stepInline()
		wasHeld = a.wasHeld
	case awaitRelease:
		select {
		case <-a.releaseDone:
			wasHeld = a.wasHeld
		case <-q.core.unlocking.Context(context.Background()).Done():
			return nil
		}
	}
	if !wasHeld {
		q.core.reportLoss(a.name, a.token, errForgotten)
		return errForgotten
	}
	return nil
}

// unlockAction is what Unlock has to do after it has closed its entry.
type unlockAction int

const (
	nothingMore       unlockAction = iota // other entries are still open, or the lock has ended already
	keepUntilHoldEnds                     // the policy's Hold has not passed yet
	runRelease                            // the caller has become the queue's runner, and sends the release itself
	awaitRelease                          // another goroutine is the runner, and sends the release
)

// closeEntry closes this entry for Unlock, and ends the grant if it was the last one.
func (l *Lock) closeEntry() (_ unlockAction, lost error) {
	a := l.attempt
	a.queue.shard.mu.Lock()
	defer a.queue.shard.mu.Unlock()
	wasHeld := l.close()
	if !wasHeld || len(a.entries) > 0 {
		return nothingMore, l.lost
	}
	defer a.end(errUnlocked)
	if a.policy.Hold > 0 && time.Now().Before(a.holdEnds) {
		a.queue.core.inFlight.Add(1) // so that Shutdown waits for keepUntilHoldEnds
		return keepUntilHoldEnds, nil
	}
	a.mustRelease = true
	isRunner := a.queue.becomeRunner()
	if isRunner {
		return runRelease, nil
	}
	a.releaseDone = make(chan struct{})
	return awaitRelease, nil
}

// Abandon stops renewing the lock without freeing it, so it stays taken until its lease and the policy's Grace have
// passed. Use it when the work may still be going on elsewhere. Callers that have re-entered the lock lose it.
func (l *Lock) Abandon() {
	a := l.attempt
	a.queue.shard.mu.Lock()
	defer a.queue.shard.mu.Unlock()
	wasHeld := l.close()
	if wasHeld {
		a.end(errAbandoned)
	}
}

// close ends this entry's context, and reports whether the entry was open and the lock held. The caller holds the shard's mutex.
func (l *Lock) close() (wasHeld bool) {
	if l.closed {
		return false
	}
	a := l.attempt
	l.closed = true
	l.lost = a.checkLease()
	if l.lost != nil {
		return false
	}
	l.cancel(nil)
	a.entries = slices.DeleteFunc(a.entries, func(entry *Lock) bool { return entry == l })
	return true
}
