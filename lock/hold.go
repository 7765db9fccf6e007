package lock

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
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

// hold is a ticket's time as the holder. Its shard guards it.
type hold struct {
	token    int64
	renewed  atomic.Int64 // from its arrival to when the latest change that kept it was sent
	first    Lock
	entries  []*Lock
	ended    error
	unlocked bool // and not lost or abandoned
	// told, if the last Unlock finds the line driven by another goroutine, is closed once the back end has been told.
	told   chan struct{}
	heldOn bool // as the back end saw it then
}

func (t *ticket) renewedAt(sent time.Time) { t.renewed.Store(int64(sent.Sub(t.since))) }

// age is the time since the latest renewal was sent.
func (t *ticket) age() time.Duration { return time.Since(t.since) - time.Duration(t.renewed.Load()) }

// left keeps a tenth of the lease back, for clocks that differ in pace and for the work to stop.
func (t *ticket) left() time.Duration { return t.policy.Lease/10*9 - t.age() }

func (t *ticket) errLapsed() error {
	if t.policy.Fixed {
		return errRanOut
	}
	return errNotRenewed
}

// live reads the clock, since after a pause the holder may run before any timer does.
func (t *ticket) live() bool {
	if t.ended == nil && t.left() <= 0 {
		t.lose(t.errLapsed())
	}
	return t.ended == nil
}

func (t *ticket) isLive() bool {
	t.line.shard.mu.Lock()
	defer t.line.shard.mu.Unlock()
	return t.live()
}

func (t *ticket) lose(cause error) {
	if t.ended == nil {
		t.end(cause)
		// On the side, since a slow log must not hold the shard.
		go t.line.core.reportLoss(t.name, t.token, cause)
	}
}

func (t *ticket) end(cause error) {
	t.ended = cause
	for _, entry := range t.entries {
		entry.cancel(cause)
	}
	if ln := t.line; ln.unpark() {
		go ln.serve()
	} else {
		signal(ln.poke)
	}
}

// confirm asks the back end whether the ticket holds the lock, and renews it for lease.
func (t *ticket) confirm(ctx context.Context, lease time.Duration) error {
	ln, sent := t.line, time.Now()
	outcome, err := ln.core.backend.ChangeLock(ctx, Change{ID: ln.id, Renew: t.owner, Lease: lease})
	ln.shard.mu.Lock()
	defer ln.shard.mu.Unlock()
	switch {
	case err != nil || !t.live():
	case !outcome.Held:
		t.lose(errForgotten)
	case lease > 0:
		t.renewedAt(sent)
	}
	return err
}

// start gives the caller its lock, unless it has left or the lock is gone already.
func (t *ticket) start(ctx context.Context) (*Lock, error) {
	held, err := t.enter(ctx, &t.first)
	switch {
	case err != nil:
		return nil, t.line.core.failed(errors.New(err.Error())) // ErrLost would say that the work has run
	case ctx.Err() != nil:
		go held.Unlock() //nolint:errcheck // the caller has left
		return nil, ctx.Err()
	}
	return held, nil
}

// reenter returns neither for a hold that has been unlocked, whose context has outlived it.
func (t *ticket) reenter(ctx context.Context) (*Lock, error) {
	held, err := t.enter(ctx, new(Lock))
	if errors.Is(err, errUnlocked) {
		return nil, nil
	} else if err == nil && ctx.Err() != nil {
		_ = held.Unlock() // nothing was done under it
		return nil, ctx.Err()
	}
	return held, err
}

func (t *ticket) enter(ctx context.Context, held *Lock) (*Lock, error) {
	held.ticket, held.outer, held.ctx.lock = t, lockFrom(ctx), held
	held.ctx.Context, held.cancel = context.WithCancelCause(ctx)
	t.line.shard.mu.Lock()
	live, cause := t.live(), t.ended
	if live {
		t.entries = append(t.entries, held)
	}
	t.line.shard.mu.Unlock()
	if !live {
		held.cancel(cause)
		return nil, cause
	}
	return held, nil
}

// released tells an Unlock that is waiting what the back end said.
func (t *ticket) released(heldOn bool) {
	t.line.shard.mu.Lock()
	defer t.line.shard.mu.Unlock()
	if t.heldOn = heldOn; t.told != nil {
		close(t.told)
	}
}
