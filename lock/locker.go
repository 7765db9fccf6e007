// Package lock is a distributed lock: of all the processes that share a back end, one at a time holds a given name.
//
// Waiters are served in the order of their arrival. A lock has a lease, which is renewed in the background, and the
// holder's context ends before the lease can have run out. A process can still be paused between checking its context
// and writing, so only a resource that checks the fencing [Token] is safe from a late write.
//
// A lock does not deduplicate: a retry waits for the lock and then runs again.
package lock

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/budget"
	"github.com/idem/idem/internal/deadline"
	"github.com/idem/idem/internal/drain"
	"github.com/idem/idem/internal/observers"
	"github.com/idem/idem/wire"
)

// Options configure a [Locker]. The zero value is the safe default.
type Options struct {
	Policy Policy
	// Namespace keeps applications that share a back end apart. Default: empty.
	Namespace string
	// Logger is told of lost locks and of a back end that fails. Default: slog.Default().
	Logger *slog.Logger
	// MaxInFlight limits the callers that hold a lock or wait for one. Default: 100,000.
	MaxInFlight int
}

// Locker takes locks by name. It is safe for concurrent use, and any number of
// them, in any number of processes, may share a back end.
type Locker struct {
	*core
	policy Policy
}

// core is the state that a Locker shares with those that [Locker.With] derives from it.
type core struct {
	backend     Backend
	namespace   string
	log         *slog.Logger
	overloads   budget.Log
	logged      atomic.Int64    // when the latest failure was logged, in Unix seconds
	calls       deadline.Shared // limits one call to the back end
	unlocking   deadline.Shared // limits how long Unlock waits
	shards      [32]shard
	maxInFlight int64
	inFlight    atomic.Int64 // counts waiters, holders, and releases that are being retried
	openQueues  atomic.Int64

	observers observers.List[Observer]
	shutdown  *drain.Shutdown // stopped only if it runs out of time
}

// New returns a Locker. Call [Locker.Shutdown] before closing the back end.
func New(backend Backend, options Options) (*Locker, error) {
	if backend == nil {
		return nil, errors.New("lock: the back end is nil: give it a store, such as that of redisstore.Open")
	}
	if options.MaxInFlight < 0 {
		return nil, errors.New("lock: Options.MaxInFlight must not be negative")
	}
	if err := options.Policy.Validate(); err != nil {
		return nil, err
	}
	c := &core{
		backend: backend, namespace: options.Namespace, log: cmp.Or(options.Logger, slog.Default()),
		maxInFlight: int64(cmp.Or(options.MaxInFlight, 100_000)), shutdown: drain.New(),
	}
	c.calls.Limit, c.unlocking.Limit = deadline.CallTime, 2*deadline.CallTime
	defaults := idem.DefaultPolicy()
	return (&Locker{c, Policy{Wait: defaults.Wait, Lease: defaults.Lease}}).With(options.Policy), nil
}

// With returns a Locker for the same locks under another policy, whose zero fields keep this one's values.
// It is cheap enough for every call. If the policy is invalid, each call that uses it returns an error.
func (l *Locker) With(policy Policy) *Locker {
	return &Locker{l.core, policy.or(l.policy)}
}

// Policy returns the policy, with its defaults filled in.
func (l *Locker) Policy() Policy { return l.policy }

// Do takes the lock, runs work with the lock's context, and unlocks. If [Locker.Lock] fails, work does not run and
// Do returns that error. Otherwise it returns work's error, joined with [ErrLost] if the lock was not held to the end.
func (l *Locker) Do(ctx context.Context, name string, work func(context.Context) error) (err error) {
	held, err := l.Lock(ctx, name)
	if err != nil {
		return err
	}
	defer func() {
		lost := held.Unlock()
		if lost != nil && !errors.Is(err, lost) {
			err = errors.Join(err, lost)
		}
	}()
	return work(held.Context())
}

// TryLock is [Locker.Lock] with no wait. It does not overtake those who are waiting.
func (l *Locker) TryLock(ctx context.Context, name string) (*Lock, error) {
	return l.With(Policy{Wait: idem.NoWait}).Lock(ctx, name)
}

// Lock waits for the lock as long as the policy says, or until ctx ends. The caller must Unlock what it gets.
// If the back end hangs, Lock still returns at ctx's deadline, but may notice a cancellation up to 5 s late.
//
// If ctx comes from a holder of the same name, Lock re-enters that lock at once, with that holder's token and policy.
//
// A refusal is an [*idem.Error]: lock-busy, store-unavailable, overloaded, or key-missing for an empty name.
func (l *Locker) Lock(ctx context.Context, name string) (_ *Lock, err error) {
	if strings.TrimSpace(name) == "" {
		return nil, &idem.Error{Code: idem.ErrKeyMissing, Detail: "The lock's name is empty. Name what it guards, such as stock:tea."}
	}
	if err := l.policy.Validate(); err != nil {
		return nil, err
	}
	id, nested := l.idOf(name), false
	for outer := lockFrom(ctx); outer != nil; outer = outer.outer {
		switch q := outer.attempt.queue; {
		case q.core != l.core:
		case q.id != id:
			nested = nested || outer.Held()
		default:
			again, err := outer.attempt.reenter(ctx)
			if again != nil || err != nil {
				return again, err
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	arrived := time.Now()
	if l.observers.All() != nil {
		defer func() { l.reportWait(time.Since(arrived), err) }()
	}
	inFlight := l.inFlight.Add(1)
	if inFlight > l.maxInFlight {
		l.leave()
		const cause = "Too many callers hold or wait for locks, and this one got none."
		l.overloads.Overloaded(l.log, cause)
		return nil, idem.RetryLater(idem.ErrOverloaded, cause, nil)
	}
	a := &attempt{name: name, owner: newOwner(), policy: l.policy, arrived: arrived, nested: nested}
	isRunner, err := l.enqueue(id, a)
	switch {
	case err != nil:
		l.leave()
		return nil, err
	case isRunner && hasNearDeadline(ctx):
		go a.queue.run()
	case isRunner:
		a.queue.stepInline()
	}
	a.await(ctx)
	if a.refusal != nil {
		return nil, a.refusal
	}
	return a.firstEntry(ctx)
}

// hasNearDeadline reports whether ctx could reach its deadline during a step.
// A step cannot be interrupted, so such a caller must leave it to another goroutine.
func hasNearDeadline(ctx context.Context) bool {
	end, limited := ctx.Deadline()
	return limited && time.Until(end) < 3*deadline.CallTime
}

func (c *core) idOf(name string) ID {
	sum := sha256.Sum256(wire.Append(wire.Append(make([]byte, 0, 128), c.namespace), name))
	return ID(sum[:])
}

func newOwner() (owner Owner) {
	binary.BigEndian.PutUint64(owner[:], rand.Uint64())
	binary.BigEndian.PutUint64(owner[8:], rand.Uint64())
	return owner
}

// leave counts one caller or background release as finished.
func (c *core) leave() { c.shutdown.CountDown(&c.inFlight) }

// Ready returns nil if the back end answers. On a SQL store it creates the table of locks, as the first lock would.
func (l *Locker) Ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*deadline.CallTime)
	defer cancel()
	if _, err := l.backend.ChangeLock(ctx, Change{Renew: newOwner()}); err != nil {
		return l.storeFailed(err)
	}
	return nil
}

// Shutdown refuses new callers and those that are waiting, and then waits for the holders to unlock. A holder may still
// take further locks. If ctx ends first, Shutdown ends the holders' contexts, leaves their locks to expire, and returns an error.
func (l *Locker) Shutdown(ctx context.Context) error {
	l.shutdown.Start()
	l.eachQueue(func(q *queue) { q.refuseWaiters(errShuttingDown(), func(a *attempt) bool { return !a.nested }) })
	// The queues are read first, because a queue's last step may start a release in the background.
	if cause := l.shutdown.Wait(ctx, &l.openQueues, &l.inFlight); cause != nil {
		return l.giveUp(cause)
	}
	return nil
}

func (c *core) giveUp(cause error) error {
	c.shutdown.Stop()
	c.eachQueue(func(q *queue) {
		q.refuseWaiters(errShuttingDown(), everyone)
		if q.holder != nil {
			q.holder.lose(errShutDown)
		}
	})
	return fmt.Errorf("lock: shutdown left locks to lapse: %w", cause)
}

func errShuttingDown() error {
	return idem.RetryLater(idem.ErrOverloaded, "This instance is shutting down, and the lock was not taken.", nil)
}

func errBusy() error {
	return idem.RetryLater(idem.ErrLockBusy, "Someone else has the lock, or has waited longer for it.", nil)
}

// storeFailed logs a back end's error and turns it into a refusal.
// An outage fails every caller alike, so at most one error a second is logged.
func (c *core) storeFailed(err error) error {
	now := time.Now().Unix()
	previous := c.logged.Swap(now)
	if previous != now {
		c.log.Error("the store of locks failed", "error", err)
	}
	if refusal, ok := errors.AsType[*idem.Error](err); ok {
		err = refusal.Err
	}
	return idem.RetryLater(idem.ErrStoreUnavailable, "The store of locks is unavailable, and the lock was not taken.", err)
}

// signal wakes the receiver of a channel with a buffer of one. It never blocks, and does nothing for a nil channel.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
