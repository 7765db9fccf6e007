package idem

import (
	"bytes"
	"context"
	"errors"
	"time"
)

// rewriteLease is how long a record counts as running if its rewriting is cut short.
const rewriteLease = 5 * time.Second

// Resolve settles an unfinished record whose work is known to have happened. It stores result, which
// repeats then get for as long as retention says. The result must have the form that the record's adapter stores.
//
// seen is the record as [Engine.Lookup] or a listing returned it. If the record has
// changed since then, Resolve changes nothing and returns [ErrNotOwner].
func (e *Engine) Resolve(ctx context.Context, seen Record, result []byte, retention time.Duration) error {
	done := Finish{ID: seen.ID, Owner: seen.Owner, State: Done, Result: result, Keep: retention}
	// Only an owner that has given up leaves an unknown record with time on its lease. Any other owner
	// may still bring a late result, and must then learn that its result is not the stored one.
	ownerGaveUp := seen.State == Unknown && seen.LeaseUntil.After(seen.ReadAt)
	if !ownerGaveUp {
		// The record gets a new owner. If the rewriting is cut short, only the origin in its Meta still leads to its steps.
		_, stored, err := seen.describe()
		if err != nil {
			return err
		}
		if err := e.endLease(ctx, &seen); err != nil {
			return err
		}
		return e.rewrite(ctx, &seen, stored.encode(), done)
	}
	if err := e.finish(ctx, done); err != nil {
		return err
	}
	// The store also reports a success if someone else has just resolved the record.
	now, err := e.store.Get(ctx, seen.ID)
	if err == nil && !bytes.Equal(now.Result, result) {
		return ErrNotOwner
	}
	return err
}

// Release frees the key of an unfinished record whose work is known not to have happened, so that the next
// request with that key runs. If the work has finished steps, only the same request may run, and it resumes after them.
//
// Release does not check that the work has stopped: compare [Info.StoppedBy] first.
// seen, and the error for a record that has changed, are as for [Engine.Resolve].
func (e *Engine) Release(ctx context.Context, seen Record) error {
	if err := e.endLease(ctx, &seen); err != nil {
		return err
	}
	return e.reopen(ctx, &seen, reopenedAsFree)
}

// endLease makes a record unknown, so that it can be taken over even if its owner still renews it.
// It also fails for a record that is gone, which a claim would overlook.
func (e *Engine) endLease(ctx context.Context, seen *Record) error {
	return e.finish(ctx, Finish{ID: seen.ID, Owner: seen.Owner, State: Unknown, Keep: seen.timeToLive()})
}

// reopen marks an unknown record as one that a request may claim. The record is not removed,
// because it holds the operation's origin, through which the next attempt finds the finished steps.
func (e *Engine) reopen(ctx context.Context, seen *Record, how reopening) error {
	_, stored, err := seen.describe()
	if err != nil {
		return err
	}
	stored.fields.reopened = how
	return e.rewrite(ctx, seen, stored.encode(), Finish{ID: seen.ID, State: Unknown, Keep: seen.timeToLive()})
}

// rewrite takes over a record whose lease has ended, with this Meta, and finishes the record under its new owner.
func (e *Engine) rewrite(ctx context.Context, seen *Record, meta []byte, finish Finish) error {
	defer e.watches.poke(seen.ID)
	finish.Owner = newOwner(e.mark)
	lease := Lease{ID: seen.ID, Owner: finish.Owner, For: rewriteLease, Keep: seen.timeToLive()}
	winner, err := e.claim(ctx, Claim{Lease: lease, Meta: meta, Replace: seen.Owner})
	switch {
	case err == nil && winner.Owner != finish.Owner:
		return ErrNotOwner
	case err == nil:
		err = e.finish(ctx, finish)
	}
	if err != nil && !errors.Is(err, ErrNotOwner) {
		// The claim may have been applied. If this write fails too, the lease lapses by itself.
		_ = e.finish(ctx, Finish{ID: seen.ID, Owner: finish.Owner, State: Unknown, Keep: lease.Keep})
	}
	return err
}

// timeToLive returns how long the record was still to be kept when it was read.
func (r *Record) timeToLive() time.Duration { return max(r.ExpiresAt.Sub(r.ReadAt), time.Millisecond) }
