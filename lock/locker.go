// Package lock is a distributed lock that is fair and fenced.
//
// Waiters are served in the order of their arrival. A watchdog renews the lease, and
// the holder's context ends before the lease can have run out. A process can still be
// paused between looking at its context and writing, so only a resource that checks
// the fencing [Token] is safe from a late write. A lock does not deduplicate.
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
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/deadline"
	"github.com/idem/idem/internal/wire"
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

// Policy says how a lock is taken and kept.
type Policy struct {
	// Wait is how long a caller waits for its turn. Default: 5 s; may be [idem.NoWait] or [idem.Forever].
	Wait time.Duration
	// Lease is how long the lock outlives a holder that has gone silent. Default: 30 s; at least 100 ms.
	Lease time.Duration
	// Fixed turns the watchdog off: the lock is lost after nine tenths of its lease, unless it is unlocked.
	Fixed bool
	// Grace is how long a lock that was not unlocked stays taken after its lease has run out. It is for work that
	// can go on without its holder, such as a request to another service: set it to that work's time limit.
	// It applies when the holder dies, loses the lock or abandons it. Unlock does not wait for it. Default: none.
	Grace time.Duration
}

// maxExtraTime limits Policy.Grace, as package idem limits a lease.
const maxExtraTime = 365 * 24 * time.Hour

// storedLease is how long the back end keeps the lock after a grant or a renewal.
func (p Policy) storedLease() time.Duration { return p.Lease + p.Grace }

func (p Policy) validate() error {
	if p.Grace < 0 || p.Grace > maxExtraTime {
		return fmt.Errorf("lock: grace is %v: it must be from nothing to a year", p.Grace)
	}
	if p.Wait == idem.Forever {
		p.Wait = 0
	}
	if err := (idem.Policy{Wait: p.Wait, Lease: p.Lease}).Validate(); err != nil {
		return fmt.Errorf("lock: %w", err)
	}
	return nil
}

// Locker takes locks by name. It is safe for concurrent use, and any number of
// them, in any number of processes, may share a back end.
type Locker struct {
	*core
	policy Policy
}

// core is what a Locker shares with those that derive from it.
type core struct {
	backend     Backend
	namespace   string
	log         *slog.Logger
	logged      atomic.Int64 // the second of the latest failure in the log
	calls       deadline.Shared
	unlocking   deadline.Shared
	shards      [32]shard
	maxInFlight int64
	inFlight    atomic.Int64 // waiters, holders, and owners that are still to be withdrawn
	serving     atomic.Int64 // lines

	observers atomic.Pointer[Observer]

	closing  atomic.Bool
	idle     chan struct{} // signalled while closing, when nothing is in flight
	stopOnce sync.Once
	stopped  chan struct{}
}

// New returns a Locker. Call [Locker.Shutdown] before closing the back end.
func New(backend Backend, options Options) (*Locker, error) {
	if backend == nil {
		return nil, errors.New("lock: the back end is nil: give it a store, such as that of redisstore.Open")
	} else if options.MaxInFlight < 0 {
		return nil, errors.New("lock: Options.MaxInFlight must not be negative")
	} else if err := options.Policy.validate(); err != nil {
		return nil, err
	}
	c := &core{
		backend: backend, namespace: options.Namespace, log: cmp.Or(options.Logger, slog.Default()),
		maxInFlight: int64(cmp.Or(options.MaxInFlight, 100_000)), idle: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	c.calls.Limit, c.unlocking.Limit = deadline.CallTime, 2*deadline.CallTime
	defaults := idem.DefaultPolicy()
	return (&Locker{c, Policy{Wait: defaults.Wait, Lease: defaults.Lease}}).With(options.Policy), nil
}

// With returns a Locker for the same locks under another policy, whose zero fields keep this one's values.
// It is cheap enough for every call. An impossible policy is the error of each call that uses it.
func (l *Locker) With(policy Policy) *Locker {
	return &Locker{l.core, Policy{
		Wait:  cmp.Or(policy.Wait, l.policy.Wait),
		Lease: cmp.Or(policy.Lease, l.policy.Lease),
		Fixed: policy.Fixed || l.policy.Fixed,
		Grace: cmp.Or(policy.Grace, l.policy.Grace),
	}}
}

// Policy returns the policy, with its defaults filled in.
func (l *Locker) Policy() Policy { return l.policy }

// Do runs work under the lock, with the lock's context. Besides the errors of [Locker.Lock], after which
// work has not run, it returns that of work, joined with [ErrLost] if the lock was not held to the end.
func (l *Locker) Do(ctx context.Context, name string, work func(context.Context) error) (err error) {
	held, err := l.Lock(ctx, name)
	if err != nil {
		return err
	}
	defer func() {
		if lost := held.Unlock(); lost != nil && !errors.Is(err, lost) {
			err = errors.Join(err, lost)
		}
	}()
	return work(held.Context())
}

// TryLock is [Locker.Lock] with no wait. It does not overtake those who are waiting.
func (l *Locker) TryLock(ctx context.Context, name string) (*Lock, error) {
	return l.With(Policy{Wait: idem.NoWait}).Lock(ctx, name)
}

// Lock waits for its turn as long as the policy says, or until ctx ends. The caller must Unlock what it gets.
// A back end that hangs can delay the answer to a cancellation by up to 5 s, but not that to a deadline.
// Under the context of a holder of the same name it re-enters at once, with that holder's token and lease.
//
// A refusal is an [*idem.Error]: lock-busy, store-unavailable, overloaded, or key-missing for an empty name.
func (l *Locker) Lock(ctx context.Context, name string) (_ *Lock, err error) {
	if strings.TrimSpace(name) == "" {
		return nil, &idem.Error{Code: idem.ErrKeyMissing, Detail: "The lock's name is empty. Name what it guards, such as stock:tea."}
	} else if err := l.policy.validate(); err != nil {
		return nil, err
	}
	id, nested := l.idOf(name), false
	for outer := lockFrom(ctx); outer != nil; outer = outer.outer {
		if t := outer.ticket; t.line.core == l.core && t.line.id == id {
			if again, err := t.reenter(ctx); again != nil || err != nil {
				return again, err
			}
		} else if t.line.core == l.core {
			nested = nested || outer.Held()
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	since := time.Now()
	if observer := l.observers.Load(); observer != nil {
		defer func() { observer.tellOfWait(time.Since(since), err) }()
	}
	if l.inFlight.Add(1) > l.maxInFlight {
		l.leave()
		return nil, idem.RetryLater(idem.ErrOverloaded, "Too many callers hold or wait for locks, and this one got none.", nil)
	}
	t := &ticket{name: name, owner: newOwner(), policy: l.policy, since: since, nested: nested}
	first, err := l.join(id, t)
	switch {
	case err != nil:
		l.leave()
		return nil, err
	case first && isHurried(ctx):
		go t.line.serve()
	case first:
		t.line.stepHere()
	}
	if t.await(ctx); t.refusal != nil {
		return nil, t.refusal
	}
	return t.start(ctx)
}

// isHurried reports whether ctx could pass its deadline during a step, which nothing cuts short.
func isHurried(ctx context.Context) bool {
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

func (c *core) leave() { c.countDown(&c.inFlight) }

func (c *core) countDown(count *atomic.Int64) {
	if count.Add(-1) == 0 && c.closing.Load() {
		signal(c.idle)
	}
}

// Ready returns nil if the back end answers. On a SQL store it creates the table of locks, as the first lock would.
func (l *Locker) Ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*deadline.CallTime)
	defer cancel()
	if _, err := l.backend.ChangeLock(ctx, Change{Renew: newOwner()}); err != nil {
		return l.failed(err)
	}
	return nil
}

// Shutdown turns away new callers and those who wait, and waits for the holders, who may take further
// locks. If ctx ends first, it ends their contexts, leaves their locks to lapse, and returns an error.
func (l *Locker) Shutdown(ctx context.Context) error {
	l.closing.Store(true)
	l.eachLine(func(ln *line) { ln.dismiss(errShuttingDown(), func(t *ticket) bool { return !t.nested }) })
	for l.serving.Load() > 0 || l.inFlight.Load() > 0 { // in this order, since a line may end by starting a withdrawal
		select {
		case <-l.idle:
			defer signal(l.idle) // for a Shutdown beside this one
		case <-l.stopped:
			return nil
		case <-ctx.Done():
			return l.giveUp(context.Cause(ctx))
		}
	}
	return nil
}

func (c *core) giveUp(cause error) error {
	c.stopOnce.Do(func() { close(c.stopped) })
	c.eachLine(func(ln *line) {
		if ln.dismiss(errShuttingDown(), everyone); ln.holder != nil {
			ln.holder.lose(errShutDown)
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

// failed turns a back end's error into a refusal. An outage fails every caller alike, so it is logged once a second.
func (c *core) failed(err error) error {
	if second := time.Now().Unix(); c.logged.Swap(second) != second {
		c.log.Error("the store of locks failed", "error", err)
	}
	if refusal, ok := errors.AsType[*idem.Error](err); ok {
		err = refusal.Err
	}
	return idem.RetryLater(idem.ErrStoreUnavailable, "The store of locks is unavailable, and the lock was not taken.", err)
}

// signal leaves one wake-up in a channel with a buffer of one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
