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

// lockContext looks at the lease whenever it is asked, so that a process which wakes from a pause never finds it live.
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

// refresh takes no mutex, since package context calls it while a lock inside this one is being ended.
func (c *lockContext) refresh() {
	for held := c.lock; held != nil; held = held.outer {
		if held.ticket.left() <= 0 {
			held.cancel(held.ticket.errLapsed())
		}
	}
}

func (c *lockContext) Value(key any) any {
	if key == (lockKey{}) {
		return c.lock
	}
	return c.Context.Value(key)
}
