package idem

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// ErrCommitUnseen is the error of [AfterTransaction] in a transaction that the application commits by itself.
var ErrCommitUnseen = errors.New("idem: AfterTransaction cannot wait for a commit that the application makes itself, " +
	"so the transaction was rolled back: open it with Transact in place of Join, or unlock after your own commit")

// AfterTransaction calls f when every transaction that ctx belongs to has committed or rolled back. If ctx belongs
// to no open transaction, it calls f at once. Use it where you would unlock a lock that guards a transaction's
// writes: the next holder of the lock must not read before those writes are committed.
//
// Work that runs again after a conflict has a new transaction for each attempt. The function that an attempt has
// passed is called after that attempt's rollback, so take the lock inside the work too.
//
// idem does not see the commit of a transaction that you gave to idemsql's Join. AfterTransaction then rolls that
// transaction back and returns [ErrCommitUnseen]. Your commit fails, so no write takes effect without its lock even
// if you ignore the error. f is called exactly once in this case too, and never before the rollback.
func AfterTransaction(ctx context.Context, f func()) error {
	var err error
	innermost := watchedBy(ctx)
	for c := innermost; c != nil; c = c.outer() {
		if c.watch.Abort == nil {
			continue
		}
		aborted := c.watch.Abort()
		if aborted {
			err = ErrCommitUnseen
		}
	}
	callAfter(innermost, f)
	return err
}

// WithoutRecord is for an adapter that lets a write pass without a record, as it does one without a key. On a
// [Ledger] the handler must get the returned context, and end must be called when the handler has returned.
// [AfterTransaction] then waits for that call, so a handler that locks and then opens its transaction is as safe
// without a key as it is with one. On any other engine there is nothing to do: the context is ctx, and end is nil.
func (e *Engine) WithoutRecord(ctx context.Context) (_ context.Context, end func()) {
	if e.ledger == nil {
		return ctx, nil
	}
	watch := new(TransactionWatch)
	return watch.Bind(ctx), watch.End
}

// callAfter calls f when the transaction of c, and every transaction around it, has ended.
func callAfter(c *watchedContext, f func()) {
	if c == nil {
		f()
		return
	}
	c.watch.afterEnd(func() { callAfter(c.outer(), f) })
}

// TransactionWatch tells [AfterTransaction] when one transaction ends. Only an implementation of [Ledger] needs it:
// it binds a watch to the context of the work, and calls End after the commit or the rollback. The zero value is ready.
type TransactionWatch struct {
	// Abort is set only for a transaction whose end the ledger will not see. AfterTransaction calls it in place of
	// waiting for End. It must roll the transaction back, and report false if the application had already ended it.
	Abort func() (aborted bool)

	mu      sync.Mutex
	ended   bool
	waiting []func()
}

// Bind returns a context that belongs to the watched transaction, and to those that ctx belongs to.
func (w *TransactionWatch) Bind(ctx context.Context) context.Context {
	return &watchedContext{ctx, w}
}

// End calls the functions that wait for the transaction, in the order in which they came. A repeated End does nothing.
func (w *TransactionWatch) End() {
	w.mu.Lock()
	waiting := w.waiting
	w.ended, w.waiting = true, nil
	w.mu.Unlock()
	for _, f := range slices.Backward(waiting) {
		defer f() // deferred, so that a function that panics does not leave the other locks held
	}
}

func (w *TransactionWatch) afterEnd(f func()) {
	w.mu.Lock()
	open := !w.ended && w.Abort == nil
	if open {
		w.waiting = append(w.waiting, f)
	}
	w.mu.Unlock()
	if !open {
		f()
	}
}

// watchedContext is one link in the chain of transactions that a context belongs to.
type watchedContext struct {
	context.Context
	watch *TransactionWatch
}

type watchKey struct{}

func (c *watchedContext) Value(key any) any {
	if key == (watchKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func (c *watchedContext) outer() *watchedContext { return watchedBy(c.Context) }

func watchedBy(ctx context.Context) *watchedContext {
	c, _ := ctx.Value(watchKey{}).(*watchedContext)
	return c
}
