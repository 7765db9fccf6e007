package httpcore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/lock"
)

// Lock is that of package idemhttp, which documents it.
type Lock struct {
	Locker   *lock.Locker
	From     []string
	NameFunc bool
}

func (l *Lock) isSet() bool { return len(l.From) > 0 || l.NameFunc }

// maxLockWait keeps its sum with the run timeout from overflowing.
const maxLockWait = 24 * time.Hour

// setUpLock lengthens the run by the wait for the lock, so that a handler which has waited still has all its time.
func (c *Core) setUpLock() error {
	policy := &c.options.Policy
	if !c.options.Lock.isSet() {
		return nil
	} else if c.options.Lock.Locker == nil {
		return errors.New("a lock is named, but Lock.Locker is nil: make one with lock.New")
	}
	wait := min(cmp.Or(policy.Wait, c.options.Lock.Locker.Policy().Wait), maxLockWait)
	c.lockedTime = cmp.Or(policy.Timeout, c.engine.Policy().Timeout)
	// A request can go on running upstream after this process has died or given up on it. So a lock
	// that is not unlocked stays taken for as long as a request may run.
	grace := max(c.lockedTime, c.options.Lock.Locker.Policy().Grace)
	c.locker = c.options.Lock.Locker.With(lock.Policy{Wait: wait, Lease: policy.Lease, Grace: grace})
	c.lockFrom, _ = ParseSources(c.options.Lock.From) // validated
	for i := range c.lockFrom {
		c.lockFrom[i].decodes = true // or a client could spell its way past the lock
	}
	policy.Timeout = c.lockedTime + max(wait, 0)
	return policy.Validate()
}

func (x *Exchange) readLockName() (err error) {
	c := x.core
	if !c.options.Lock.NameFunc {
		x.lockName, err = x.join(c.lockFrom, refuseLockName)
	} else if x.lockName = x.req.LockName(); strings.TrimSpace(x.lockName) == "" {
		err = &idem.Error{Code: idem.ErrKeyMissing, Detail: "This request does not say what it is about, so it cannot wait for its turn. Check its path and content."}
	}
	if slices.ContainsFunc(c.lockFrom, c.isSecret) { // the name of a lost lock is logged
		x.lockName = idem.Conceal(x.lockName)
	}
	return err
}

func refuseLockName(place string, several bool) error {
	return refuseName(place, several, "names its lock")
}

// takeLock sets x.Run. If the lock cannot be had it frees the key, and that of a guard further out.
func (x *Exchange) takeLock(work Work) (Action, error) {
	// The lock is held until the commit of a transaction further out. If idem cannot see that commit, the handler must not run.
	if err := idem.AfterTransaction(x.req.Context(), func() {}); err != nil {
		work.Release()
		return Refuse, &idem.Error{Code: idem.ErrRolledBack, Err: err,
			Detail: "This request's lock could not be held until its commit, so it was not run. Tell the service's developer."}
	}
	held, err := x.core.locker.Lock(work.Context(), strings.Clone(x.lockName))
	if err != nil {
		idem.MarkRetryable(x.req.Context())
		work.Release()
		if _, refused := errors.AsType[*idem.Error](err); !refused {
			err = idem.RetryLater(idem.ErrLockBusy, "The request's time ran out while it waited for its lock, and it was not run.", err)
		}
		return Refuse, err
	}
	locked := &lockedWork{Work: work, outer: x.req.Context(), held: held}
	locked.ctx.held = held.Context()
	locked.ctx.Context, locked.stop = context.WithTimeoutCause(held.Context(), x.core.lockedTime, idem.ErrRunTimeout)
	context.AfterFunc(locked.ctx.Context, locked.lapseIfLate)
	x.Run = locked
	return Run, nil
}

// lockedWork unlocks after the record is settled, so that the next holder sees what a transaction has written.
type lockedWork struct {
	Work
	outer context.Context
	held  *lock.Lock
	ctx   lockedContext
	stop  context.CancelFunc
}

// lockedContext asks the lock's context first, which then looks at the lease, as after a pause it must.
type lockedContext struct {
	context.Context
	held context.Context
}

func (c *lockedContext) Done() <-chan struct{} {
	_ = c.held.Err()
	return c.Context.Done()
}

func (c *lockedContext) Err() error {
	_ = c.held.Err()
	return c.Context.Err()
}

func (w *lockedWork) Context() context.Context { return &w.ctx }

func (w *lockedWork) Interrupted() error {
	if cause := context.Cause(&w.ctx); errors.Is(cause, lock.ErrLost) || errors.Is(cause, idem.ErrRunTimeout) {
		return cause
	}
	return w.Work.Interrupted()
}

// lapseIfLate keeps a handler that hangs from holding the lock for ever.
func (w *lockedWork) lapseIfLate() {
	if errors.Is(context.Cause(&w.ctx), idem.ErrRunTimeout) {
		w.held.Abandon()
	}
}

func (w *lockedWork) unlock() {
	w.stop()
	// The locker has logged a lost lock, takeLock has refused a commit that idem cannot see, and the work's own answer stands.
	_ = idem.AfterTransaction(w.outer, func() { _ = w.held.Unlock() })
}

func (w *lockedWork) Complete(result []byte) error {
	defer w.unlock()
	return w.Work.Complete(result)
}

func (w *lockedWork) Fail(result []byte) error {
	if cause := w.Interrupted(); cause != nil {
		return w.Abandon(cause)
	}
	defer w.unlock()
	return w.Work.Fail(result)
}

func (w *lockedWork) Release() {
	defer w.unlock()
	w.Work.Release()
}

func (w *lockedWork) Crash(cause error) *idem.Error {
	defer w.unlock()
	return w.Work.Crash(w.withInterruption(cause))
}

// Abandon leaves the lock to lapse, since the work may still be going on.
func (w *lockedWork) Abandon(cause error) *idem.Error {
	defer w.held.Abandon()
	defer w.stop()
	return w.Work.Abandon(w.withInterruption(cause))
}

func (w *lockedWork) withInterruption(cause error) error {
	if interruption := w.Interrupted(); interruption != nil && !errors.Is(cause, interruption) {
		return errors.Join(interruption, cause)
	}
	return cause
}

// unrecorded is work that is only here for its lock.
type unrecorded struct{ ctx context.Context }

func (x *Exchange) lockOnly() (Action, error) {
	ctx := x.ctx
	if idem.Attempt(ctx) == 0 { // a client that hangs up must not free the lock under the work
		ctx = context.WithoutCancel(ctx)
	}
	return x.takeLock(unrecorded{ctx})
}

func (u unrecorded) Context() context.Context { return u.ctx }
func (u unrecorded) Interrupted() error       { return context.Cause(u.ctx) }
func (unrecorded) Retryable() bool            { return false }
func (unrecorded) Complete([]byte) error      { return nil }
func (unrecorded) Fail([]byte) error          { return nil }
func (unrecorded) Release()                   {}
func (unrecorded) RolledBack() error          { return nil }

func (u unrecorded) Crash(cause error) *idem.Error { return u.Abandon(cause) }

func (unrecorded) Abandon(cause error) *idem.Error {
	return &idem.Error{Code: idem.ErrOutcomeUnknown, Err: cause,
		Detail: "The request was started but did not finish, so it may or may not have taken effect. Find out before you send it again."}
}
