package idem

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"sync/atomic"
	"time"

	"github.com/idem/idem/internal/deadline"
)

const (
	// barTime outlasts any network or queue that could still deliver a claim.
	barTime = 15 * time.Minute
	// pendingOverhead stands for the goroutine that retries a write.
	pendingOverhead = 16 << 10
)

// Run is the right to do the work for one record. Its lease is renewed until
// one of Complete, Fail, Release, Abandon and Crash settles it. Only the first
// such call counts, so a deferred Crash is a safe net.
//
// Settling takes at most 5 s. If the store has not taken the write by then, it
// is retried in the background and the call returns as if it had succeeded. A result
// over [LargeResult] first waits for its turn, and for room among those background writes.
//
// On a [Ledger], Complete commits or returns a refusal, and the others roll back.
type Run struct {
	engine      *Engine
	lane        *lane
	lease       Lease
	retention   time.Duration
	keepUnknown time.Duration
	key         string
	ctx         runContext
	fingerprint [sha256.Size]byte
	rare        *rareParts // apart, since each byte of a Run is paid for by every request
	attempt     int32
	settled     atomic.Bool
	retryable   atomic.Bool
	stepped     atomic.Bool
	rerun       bool
	doubtful    bool // a copy of its claim may still reach the store
	inDoubt     bool // it was settled without an answer that retries will get

	// Guarded by the lane.
	leaseOver bool
	slot      int32
	renewedAt time.Duration
}

// rareParts are those of a takeover, or of a Run on a ledger.
type rareParts struct {
	origin      Owner // of the first attempt since the key was free
	transaction Transaction
	rolledBack  error
}

func (r *Run) inTransaction() bool { return r.engine.ledger != nil }

func (r *Run) origin() Owner {
	if r.attempt > 1 {
		return r.rare.origin
	}
	return r.lease.Owner
}

func (a *arrival) newRun(lease Lease, attempt int, sent time.Duration, transaction Transaction) *Run {
	run := &Run{
		engine: a.engine, lane: a.lane, lease: lease, key: a.req.Key, attempt: int32(attempt), fingerprint: a.req.Fingerprint,
		retention: a.policy.Retention, keepUnknown: a.policy.KeepUnknown, rerun: a.policy.OnFailure == Rerun, renewedAt: sent,
	}
	if attempt > 1 || transaction != nil {
		run.rare = &rareParts{origin: a.origin, transaction: transaction}
	}
	run.ctx.values, run.ctx.run, run.ctx.deadline = a.ctx, run, sent+a.policy.Timeout
	if transaction == nil {
		a.engine.renewer.expect(lease.For)
	} else {
		run.ctx.values = transaction.Bind(a.ctx)
	}
	a.lane.inFlight.Add(1)
	a.lane.add(run)
	return run
}

// Context is for the work. It ends at the run timeout, when the lease is lost
// and when the Run is settled, but not when the caller goes away.
func (r *Run) Context() context.Context { return &r.ctx }

// Receipt returns what [Engine.Replay] needs to find this Run's result.
func (r *Run) Receipt() Receipt { return Receipt{r.lease.ID, r.lease.Owner} }

// Interrupted returns why the engine has cancelled the work, or nil.
func (r *Run) Interrupted() error { return r.ctx.interruption() }

// Retryable reports whether the work has called [MarkRetryable], after which
// Complete and Fail release the key.
func (r *Run) Retryable() bool { return r.retryable.Load() }

// Complete stores the result, also when it comes late. It returns an
// outcome-unknown refusal if someone else has taken the record over; the caller
// must then be given that, and not a result which retries would contradict.
func (r *Run) Complete(result []byte) error {
	if r.retryable.Load() {
		r.Release()
		return nil
	}
	return r.settle(Finish{State: Done, Result: result, Keep: r.retention})
}

// Fail settles work that reported an error: Hold stores the result, and Rerun
// releases the key. An error from interrupted work says nothing about what it
// did, so then Fail abandons the Run and returns that refusal.
func (r *Run) Fail(result []byte) error {
	if cause := r.Interrupted(); cause != nil && !r.retryable.Load() {
		return r.Abandon(cause)
	}
	if r.rerun {
		r.Release()
		return nil
	}
	return r.Complete(result)
}

// Release frees the key, because this attempt did nothing. After a takeover the
// earlier attempt is still in doubt, so the record goes back to unknown and the
// next attempt is told that it is not the first. So it does after a [Step],
// unless the work has called [MarkRetryable].
func (r *Run) Release() {
	halfDone := r.stepped.Load() && !r.retryable.Load()
	if halfDone && !r.rerun && !r.inTransaction() && !r.settled.Load() {
		r.report("the work stopped after a step, and its outcome is unknown", nil)
	}
	_ = r.settle(r.undo(r.attempt > 1 || halfDone)) // only storing a result can be refused
}

// Abandon leaves the record unknown, for work that may still be going on
// elsewhere, as after a lost reply. It returns the refusal for the caller.
func (r *Run) Abandon(cause error) *Error {
	return r.giveUp(cause, max(0, r.ctx.deadline-r.engine.now()))
}

// Crash leaves the record unknown, for work that has stopped half way, as after
// a panic. It returns the refusal for the caller.
func (r *Run) Crash(cause error) *Error { return r.giveUp(cause, 0) }

func (r *Run) giveUp(cause error, linger time.Duration) *Error {
	if interruption := r.Interrupted(); interruption != nil && !errors.Is(cause, interruption) {
		cause = errors.Join(interruption, cause)
	}
	if r.inTransaction() {
		_ = r.settle(Finish{}) // as in Release
		return RetryLater(ErrRolledBack, "The work for this key did not finish, and its transaction was rolled back.", cause)
	}
	if !r.settled.Load() {
		r.report("the outcome of the work is unknown", cause)
		_ = r.settle(Finish{State: Unknown, Linger: linger, Keep: r.keepUnknown}) // as in Release
	}
	return errOutcomeUnknown(cause, r.rerun, linger)
}

// undo returns the write that puts the record back as the claim found it.
func (r *Run) undo(wasUnknown bool) Finish {
	switch {
	case wasUnknown:
		return Finish{State: Unknown, Keep: r.keepUnknown}
	case r.doubtful:
		return Finish{State: Absent, Keep: barTime}
	}
	return Finish{State: Absent}
}

// withdraw takes back, in the background, a claim whose work never started.
func (r *Run) withdraw(wasUnknown bool) {
	r.settled.Store(true)
	r.lane.mu.Lock()
	r.leaseOver = true
	r.lane.mu.Unlock()
	r.writeLater(r.undo(wasUnknown))
}

func (r *Run) settle(finish Finish) error {
	if r.settled.Swap(true) {
		return nil
	}
	r.ctx.cancel(context.Canceled)
	if r.inTransaction() {
		return r.endTransaction(finish)
	}
	written := r.engine.awaitWrite(finish.Result)
	defer written()
	r.inDoubt = finish.State == Unknown
	_, err := r.engine.bookkeeping.Retry(deadline.ManyTries, isDefinite, func(ctx context.Context) error { return r.write(ctx, finish) })
	switch {
	case err == nil:
		r.retire()
		return nil
	case errors.Is(err, ErrNotOwner):
		defer r.retire()
		err = r.displaced(finish)
		r.inDoubt = r.inDoubt || err != nil
		return err
	}
	r.report("the store did not take the outcome; retrying in the background", err)
	r.writeLater(finish)
	return nil
}

func (r *Run) write(ctx context.Context, finish Finish) error {
	finish.ID, finish.Owner = r.lease.ID, r.lease.Owner
	start := r.engine.startCall()
	err := r.engine.store.Finish(ctx, finish)
	r.engine.endCall("finish", start, err)
	if err != nil && finish.State == Done && errors.Is(err, ErrTooLarge) {
		// Trying again cannot help. The work is done, so nothing may take it over while it is kept.
		r.report("the store cannot hold the result; retries will get outcome-unknown", err)
		return r.write(ctx, Finish{State: Unknown, Linger: finish.Keep})
	}
	return err
}

// displaced handles a write that the store refused as no longer ours.
func (r *Run) displaced(finish Finish) error {
	if finish.State != Done {
		return nil
	}
	r.report("a late result was dropped: its record had been taken over or removed", nil)
	// With the record gone a retry would run the work again, so the result is the better answer.
	if record, err := r.engine.store.Get(r.engine.bookkeeping.Context(), r.lease.ID); err == nil && record.State == Absent {
		return nil
	}
	return &Error{
		Code: ErrOutcomeUnknown, Err: ErrLeaseLost, Retry: true, RetryAfter: time.Second,
		Detail: "This attempt finished after another had taken over its key. Send the same request again to get the recorded answer.",
	}
}

// writeLater retries a write until the store takes it or the engine stops. The
// lease is renewed meanwhile, so that nobody takes over work that has a result.
func (r *Run) writeLater(finish Finish) {
	e := r.engine
	finish.Result = bytes.Clone(finish.Result)
	size := int64(len(finish.Result)) + pendingOverhead
	e.pending.Add(size)
	e.pendingWrites.Add(1)
	go func() {
		defer r.retire()
		defer e.pendingWrites.Add(-1)
		defer e.pending.Add(-size)
		deadline.Persist(e.stopped, func() bool {
			err := r.write(e.bookkeeping.Context(), finish)
			if errors.Is(err, ErrNotOwner) {
				_ = r.displaced(finish) // the caller has had its answer
				return true
			}
			return err == nil
		})
	}()
}

func (r *Run) retire() {
	r.lane.remove(r)
	r.engine.watches.poke(r.lease.ID)
	r.engine.leave(r.lane)
}

func (r *Run) report(message string, cause error) {
	log := r.engine.log.With("id", r.lease.ID.String(), "key", note(r.key), "attempt", r.attempt)
	if cause != nil {
		log = log.With("error", cause)
	}
	log.Error(message)
}
