package lock

import "context"

// Token returns the fencing token of the innermost lock that ctx was made under, or 0 outside any.
// It stays the same after the lock is lost, so that the resource can refuse it.
func Token(ctx context.Context) int64 {
	if held := lockFrom(ctx); held != nil {
		return held.Token()
	}
	return 0
}

type lockKey struct{}

func lockFrom(ctx context.Context) *Lock {
	held, _ := ctx.Value(lockKey{}).(*Lock)
	return held
}

// lockContext is a lock's context. Done and Err check the lease first. So a process that wakes
// from a long pause finds the context ended, even if no timer has fired yet.
type lockContext struct {
	context.Context
	lock *Lock
}

func (c *lockContext) Done() <-chan struct{} {
	c.refresh()
	return c.Context.Done()
}

func (c *lockContext) Err() error {
	c.refresh()
	return c.Context.Err()
}

// refresh cancels this lock's context, and those of the locks around it, if their time is up. It must take no
// mutex: package context calls it while an inner lock is being ended, when a shard's mutex is already held.
func (c *lockContext) refresh() {
	for held := c.lock; held != nil; held = held.outer {
		if held.attempt.left() <= 0 {
			held.cancel(held.attempt.errExpired())
		}
	}
}

func (c *lockContext) Value(key any) any {
	if key == (lockKey{}) {
		return c.lock
	}
	return c.Context.Value(key)
}
