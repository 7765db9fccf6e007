package idem

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/idem/idem/internal/deadline"
)

const (
	// tombstoneTime is how long a store refuses a claim that was withdrawn. It outlasts any network or queue that could still deliver the claim.
	tombstoneTime = 15 * time.Minute
	// pendingOverhead stands for the goroutine that retries a write.
	pendingOverhead = 16 << 10
)

// leasedRun is a Run on a [Store]. The engine renews its lease until its record has been written.
type leasedRun struct {
	Run
	// replaced says what the claim found. A Run that does nothing puts that back.
	replaced standing
	// claimMayArrive says that a copy of the claim may still be on its way to the store.
	claimMayArrive bool
	// leftUnknown says that retries will not get the answer of this Run.
	leftUnknown bool

	leaseOver atomic.Bool
	renewedAt atomic.Int64 // a time.Duration since the engine's epoch
}

// ending is the write that ends a leased Run.
type ending struct {
	Finish
	// reopen, unless it is notReopened, is applied to the record after the record has become unknown.
	reopen reopening
}

func (r *leasedRun) lease() Lease {
	return Lease{ID: r.receipt.ID, Owner: r.receipt.Owner, For: r.policy.Lease, Keep: r.policy.keepUnfinished()}
}

// endingFor turns a settlement into a write.
func (r *leasedRun) endingFor(how settlement, result []byte) ending {
	end := ending{Finish: Finish{ID: r.receipt.ID, Owner: r.receipt.Owner, State: Unknown, Keep: r.policy.KeepUnknown}}
	switch {
	case how == storeResult:
		end.State, end.Result, end.Keep = Done, result, r.policy.Retention
	case how == leaveUnknownAndWait:
		end.Linger = r.timeLeft()
	case how == leaveUnknown, r.replaced == inDoubt: // an earlier attempt stays in doubt whatever this one did
	case how == allowResume, r.replaced == resumable:
		end.reopen = reopenedToResume
	case r.replaced == released, fact(r.stepFacts.Load())&stepInDoubt != 0: // a step that failed must keep its ChildKey
		end.reopen = reopenedAsFree
	case r.claimMayArrive:
		end.State, end.Keep = Absent, tombstoneTime
	default:
		end.State, end.Keep = Absent, 0
	}
	return end
}

// timeLeft returns the time until the run timeout.
func (r *Run) timeLeft() time.Duration { return max(0, r.ctx.deadline-r.engine.now()) }

func (r *leasedRun) end(how settlement, result []byte) error {
	end := r.endingFor(how, result)
	written := r.engine.awaitWrite(end.Result)
	defer written()
	r.leftUnknown = end.State == Unknown && end.reopen == notReopened
	_, err := r.engine.calls.Retry(r.ctx.values, deadline.ManyTries, isDefinite, func(ctx context.Context) error { return r.write(ctx, &end) })
	switch {
	case err == nil:
		r.retire()
		return nil
	case errors.Is(err, ErrNotOwner):
		defer r.retire()
		err = r.displaced(&end)
		r.leftUnknown = r.leftUnknown || err != nil
		return err
	}
	r.logError("the store did not take the outcome; retrying in the background", err)
	r.writeLater(end)
	return nil
}

// withdraw takes back, in the background, a claim whose work never started.
func (r *leasedRun) withdraw() {
	r.settled.Store(true)
	r.leaseOver.Store(true)
	r.writeLater(r.endingFor(freeKey, nil))
}

// write makes one try at ending the record. It is safe to repeat.
func (r *leasedRun) write(ctx context.Context, end *ending) error {
	e := r.engine
	if err := r.saveSteps(ctx, end.State); err != nil {
		return err
	}
	err := e.finish(ctx, end.Finish)
	switch {
	case end.State == Done && errors.Is(err, ErrTooLarge):
		// Trying again cannot help. The work is done, so nothing may take the record over while it is kept.
		r.logError("the store cannot hold the result; retries will get outcome-unknown", err)
		return e.finish(ctx, Finish{ID: end.ID, Owner: end.Owner, State: Unknown, Linger: end.Keep})
	case err != nil || end.reopen == notReopened:
		return err
	}
	record, err := e.store.Get(ctx, end.ID)
	if err != nil || record.Owner != end.Owner {
		return err
	}
	return e.reopen(ctx, &record, end.reopen)
}

// displaced handles a write that the store refused because the record is no longer this Run's.
func (r *leasedRun) displaced(end *ending) error {
	if end.State != Done {
		return nil
	}
	r.logError("a late result was dropped: its record had been taken over or removed", nil)
	// If the key is free, a retry would run the work again. The result is then the better answer.
	record, err := r.engine.store.Get(r.engine.calls.Context(r.ctx.values), end.ID)
	if err == nil && record.isFree() {
		return nil
	}
	return &Error{
		Code: ErrOutcomeUnknown, Err: ErrLeaseLost, Retry: true, RetryAfter: time.Second,
		Detail: "This attempt finished after another had taken over its key. Send the same request again to get the recorded answer.",
	}
}

// writeLater retries a write until the store takes it or the engine stops. The
// lease is renewed meanwhile, so that nobody takes over work that has a result.
func (r *leasedRun) writeLater(end ending) {
	e := r.engine
	end.Result = bytes.Clone(end.Result)
	size := int64(len(end.Result)) + pendingOverhead
	e.pending.Add(size)
	e.pendingWrites.Add(1)
	go func() {
		defer r.retire()
		defer e.pendingWrites.Add(-1)
		defer e.pending.Add(-size)
		deadline.Persist(e.shutdown.Stopped(), func() bool {
			leave := enterGate(&e.large.rewriting, end.Result)
			err := r.write(e.calls.Context(context.Background()), &end)
			leave()
			if errors.Is(err, ErrNotOwner) {
				_ = r.displaced(&end) // the caller has had its answer
				return true
			}
			return err == nil
		})
	}()
}

func (r *leasedRun) refusal(how settlement, cause error) *Error {
	var wait time.Duration
	if how == leaveUnknownAndWait {
		wait = r.timeLeft()
	}
	return errOutcomeUnknown(cause, r.policy.OnFailure == Rerun, wait)
}

func (r *leasedRun) logUnknown(cause error) { r.logError("the outcome of the work is unknown", cause) }

func (r *leasedRun) giveUp() {
	if r.settled.Load() {
		r.logError("shutdown lost a write that the store had not taken; the record will read as unknown", nil)
		return
	}
	r.ctx.cancel(ErrShutdown)
	r.logError("shutdown cancelled running work; the record will read as unknown", nil)
}

func (r *leasedRun) observed() string {
	if r.leftUnknown {
		return string(ErrOutcomeUnknown)
	}
	return Executed
}

func (r *leasedRun) loseLease() {
	r.leaseOver.Store(true)
	r.ctx.cancel(ErrLeaseLost)
}
