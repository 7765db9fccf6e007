package idemhttp

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/lock"
)

// Lock names the lock that a request holds while its handler runs. The lock is taken after the claim, so a replay does
// not wait for it. A request without a key takes the lock too. GET and the other safe methods take no lock.
// The handler finds the fencing token with [lock.Token].
type Lock struct {
	// Locker takes the locks. The guard's Policy.Wait and Policy.Lease, if set, override the locker's.
	Locker *lock.Locker
	// From takes the name from these sources, such as "path:sku". Each must have one value.
	From []string
	// Name returns the name instead. It must not read the body. An empty name is refused.
	Name func(*http.Request) string
}

func (l *Lock) isSet() bool { return len(l.From) > 0 || l.Name != nil }

// maxLockWait limits the wait for a lock, so that adding the wait to the run timeout cannot overflow.
const maxLockWait = 24 * time.Hour

// setUpLock derives the route's locker. It adds the wait for the lock to the run timeout, so that a handler which has waited still has all its time.
func (g *Guard) setUpLock() error {
	policy := &g.options.Policy
	if !g.options.Lock.isSet() {
		return nil
	} else if g.options.Lock.Locker == nil {
		return errors.New("a lock is named, but Lock.Locker is nil: make one with lock.New")
	}
	wait := min(cmp.Or(policy.Wait, g.options.Lock.Locker.Policy().Wait), maxLockWait)
	g.lockedTimeout = cmp.Or(policy.Timeout, g.engine.Policy().Timeout)
	// A request can go on running upstream after this process has died or given up on it. So a lock
	// that is not unlocked stays taken for as long as a request may run.
	grace := max(g.lockedTimeout, g.options.Lock.Locker.Policy().Grace)
	g.locker = g.options.Lock.Locker.With(lock.Policy{Wait: wait, Lease: policy.Lease, Grace: grace})
	g.lockFrom, _ = httpsyntax.ParseSources(g.options.Lock.From) // validated
	for i := range g.lockFrom {
		g.lockFrom[i].Decodes = true // otherwise "tea" and "%74ea" would be two locks
	}
	policy.Timeout = g.lockedTimeout + max(wait, 0)
	return policy.Validate()
}

func (x *exchange) readLockName() (err error) {
	g := x.guard
	if g.options.Lock.Name == nil {
		x.lockName, err = x.join(g.lockFrom, refuseLockName)
	} else {
		x.lockName = g.options.Lock.Name(x.req.Describe())
	}
	if err == nil && strings.TrimSpace(x.lockName) == "" {
		return &idem.Error{Code: idem.ErrKeyMissing, Detail: "This request does not say what it is about, so it cannot wait for its turn. Check its path and content."}
	}
	if slices.ContainsFunc(g.lockFrom, g.isSecret) { // the name of a lost lock is logged
		x.lockName = idem.Conceal(x.lockName)
	}
	return err
}

func refuseLockName(place string, several bool) error {
	return refuseName(place, several, "names its lock")
}

// routeLock is the lock that a request holds while its handler runs.
type routeLock struct {
	held *lock.Lock
	// ctx is the handler's context. It ends when the lock is lost, and at the route's timeout.
	ctx  lockedContext
	stop context.CancelFunc
}

// takeLock waits for the request's lock. An error is a refusal.
func (x *exchange) takeLock(ctx context.Context) (*routeLock, error) {
	// The lock is held until an outer transaction has committed. If idem cannot see that commit, the handler must not run.
	if err := idem.AfterTransaction(x.req.Context(), func() {}); err != nil {
		return nil, &idem.Error{Code: idem.ErrRolledBack, Err: err,
			Detail: "This request's lock could not be held until its commit, so it was not run. Tell the service's developer."}
	}
	held, err := x.guard.locker.Lock(ctx, strings.Clone(x.lockName))
	if _, refused := errors.AsType[*idem.Error](err); err != nil && !refused {
		err = idem.RetryLater(idem.ErrLockBusy, "The request's time ran out while it waited for its lock, and it was not run.", err)
	}
	if err != nil {
		return nil, err
	}
	l := &routeLock{held: held}
	l.ctx.held = held.Context()
	l.ctx.Context, l.stop = context.WithTimeoutCause(held.Context(), x.guard.lockedTimeout, idem.ErrRunTimeout)
	context.AfterFunc(l.ctx.Context, l.lapseIfLate)
	return l, nil
}

// interruption returns why the lock has cancelled the handler, or nil.
func (l *routeLock) interruption() error {
	if cause := context.Cause(&l.ctx); errors.Is(cause, lock.ErrLost) || errors.Is(cause, idem.ErrRunTimeout) {
		return cause
	}
	return nil
}

// lapseIfLate stops renewing the lock at the route's timeout, so that a handler which hangs cannot hold it for ever.
func (l *routeLock) lapseIfLate() {
	if errors.Is(context.Cause(&l.ctx), idem.ErrRunTimeout) {
		l.held.Abandon()
	}
}

// end gives the lock up, after the record has been settled. If the work may still be running, the lock is left to lapse.
// Otherwise it is unlocked once the transactions of the outer context have ended, so that the next holder sees their writes.
func (l *routeLock) end(outer context.Context, mayBeRunning bool) {
	l.stop()
	if mayBeRunning {
		l.held.Abandon()
		return
	}
	// The handler's answer stands whatever happens here. The locker logs a lost lock, and idemsql logs a commit that it cannot see.
	_ = idem.AfterTransaction(outer, func() { _ = l.held.Unlock() })
}

// lockedContext asks the lock's own context first, which makes that context check its lease.
// So a handler learns at once that the lock has lapsed while the process was paused.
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
