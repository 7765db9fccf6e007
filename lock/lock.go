package lock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Lock is a lock that was granted. It is safe for concurrent use.
type Lock struct {
	ticket *ticket
	outer  *Lock
	ctx    lockContext
	cancel context.CancelCauseFunc
	over   bool
	lost   error // as Unlock found it
}

// Context ends when the lock is lost or unlocked, and with the context that it was taken under.
// It carries the token, and lets the holder re-enter.
func (l *Lock) Context() context.Context { return &l.ctx }

// Token is the fencing token, which is larger than that of every earlier grant of this name.
// It has 16 digits, so it needs a BIGINT column, and is exact in JavaScript.
func (l *Lock) Token() int64 { return l.ticket.token }

// Left returns how long the lock stays held if it is not renewed again.
func (l *Lock) Left() time.Duration {
	if !l.Held() {
		return 0
	}
	return l.ticket.left()
}

// Held reports whether the lock is still held, going by its latest renewal.
func (l *Lock) Held() bool { return l.state() == nil }

func (l *Lock) state() error {
	t := l.ticket
	t.line.shard.mu.Lock()
	defer t.line.shard.mu.Unlock()
	if t.live() && l.over {
		return errUnlocked
	}
	return t.ended
}

// Check is [Lock.Held] with a question to the back end, which finds a lock that it has forgotten.
// It returns nil, [ErrLost], or why it cannot tell.
func (l *Lock) Check(ctx context.Context) error {
	c := l.ticket.line.core
	ctx, cancel := context.WithTimeout(ctx, c.calls.Limit)
	defer cancel()
	if l.Held() {
		if err := l.ticket.confirm(ctx, 0); err != nil && l.Held() {
			return fmt.Errorf("lock: ask the store: %w", err)
		}
	}
	return l.state()
}

// Unlock frees the lock, once every re-entry has been unlocked too. Its only error is [ErrLost].
// It returns within 5 s: a back end that does not answer is told in the background. Only the first call counts.
func (l *Lock) Unlock() error {
	t := l.ticket
	last, drives, lost := l.leave(errUnlocked)
	switch {
	case !last:
		return lost
	case drives:
		t.line.rest()
		t.line.stepHere()
	default:
		select {
		case <-t.told:
		case <-t.line.core.unlocking.Context().Done():
			return nil
		}
	}
	if !t.heldOn {
		t.line.core.reportLoss(t.name, t.token, errForgotten)
		return errForgotten
	}
	return nil
}

// Abandon stops the watchdog and leaves the lock to lapse, for work that may
// still be going on elsewhere. Those who have re-entered it lose it.
func (l *Lock) Abandon() { _, _, _ = l.leave(errAbandoned) }

// leave reports whether the lock is now to be released, and whether the caller is to drive the line for that.
func (l *Lock) leave(how error) (last, drives bool, lost error) {
	t := l.ticket
	t.line.shard.mu.Lock()
	defer t.line.shard.mu.Unlock()
	if l.over {
		return false, false, l.lost
	}
	if l.over = true; !t.live() {
		l.lost = t.ended
		return false, false, l.lost
	}
	l.cancel(nil)
	t.entries = slices.DeleteFunc(t.entries, func(entry *Lock) bool { return entry == l })
	if t.unlocked = len(t.entries) == 0 && errors.Is(how, errUnlocked); t.unlocked {
		if drives = t.line.unpark(); !drives {
			t.told = make(chan struct{})
		}
	}
	if t.unlocked || errors.Is(how, errAbandoned) {
		t.end(how)
	}
	return t.unlocked, drives, nil
}
