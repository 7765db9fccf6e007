package idem

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync/atomic"
	"time"
)

// Run is the right to do the work for one record. It lasts until [Run.Settle] is called.
// Complete, Fail, Release, Abandon and Crash are short ways to call Settle.
type Run struct {
	engine      *Engine
	holder      holder
	ctx         runContext
	receipt     Receipt
	policy      Policy
	op, key     string
	fingerprint [sha256.Size]byte
	attempt     int32
	slot        int32 // its place in the engine's runSet
	// hasCredentials says that the request has credentials or a variant, which a repeat must match besides the fingerprint.
	hasCredentials bool

	settled   atomic.Bool
	settledBy *rule // the row of the settlement table that has applied
	retryable atomic.Bool

	// origin is the owner of the operation's first attempt. The ids of the steps come from it.
	origin    Owner
	stepOf    *Run
	stepFacts atomic.Uint32 // stepped and stepInDoubt
	steps     atomic.Pointer[runSteps]
}

// holder keeps a Run's claim alive, and ends it. It is a lease on a [Store] or a transaction on a [Ledger].
type holder interface {
	// end carries out the settlement. It returns a refusal if a result was to be stored, and retries will not get it.
	end(how settlement, result []byte) error
	// refusal returns what the caller gets for work that has no answer.
	refusal(how settlement, cause error) *Error
	// logUnknown tells the operator that the outcome of the work is not known.
	logUnknown(cause error)
	// giveUp cancels the work at the end of a shutdown, and logs what becomes of it.
	giveUp()
	// observed returns the outcome that observers are told, after end.
	observed() string
}

// start fills in a Run whose claim was sent at the given time, and adds it to the engine's runs.
func (r *Run) start(a *arrival, holder holder, owner Owner, sent time.Duration) {
	r.engine, r.holder, r.receipt, r.policy = a.engine, holder, Receipt{a.id, owner}, a.policy
	r.op, r.key, r.fingerprint, r.stepOf = a.req.Op, a.req.Key, a.req.Fingerprint, a.req.stepOf
	r.hasCredentials = len(a.req.Credentials)+len(a.req.Variant) > 0
	r.ctx.run, r.ctx.deadline = r, sent+a.policy.Timeout
	a.engine.inFlight.Add(1)
	a.engine.runs.add(r)
}

// retire removes a Run whose record has been written, and wakes its duplicates.
func (r *Run) retire() {
	r.engine.runs.remove(r)
	r.engine.watches.poke(r.receipt.ID)
	r.engine.leave()
}

func (r *Run) inTransaction() bool { return r.engine.ledger != nil }

// Context returns the context for the work. It ends at the run timeout, when the lease
// is lost, and when the Run is settled. It does not end when the caller goes away.
func (r *Run) Context() context.Context { return &r.ctx }

// Receipt returns what [Engine.Replay] needs to find this Run's result.
func (r *Run) Receipt() Receipt { return r.receipt }

// Interrupted returns why the engine has cancelled the work, or nil if it has not.
func (r *Run) Interrupted() error { return r.ctx.interruption() }

// Retryable reports whether the work has called [MarkRetryable].
func (r *Run) Retryable() bool { return r.retryable.Load() }

// Complete settles the Run as [WorkSucceeded].
func (r *Run) Complete(result []byte) error {
	return r.Settle(Report{Outcome: WorkSucceeded, Result: result})
}

// Fail settles the Run as [WorkFailed].
func (r *Run) Fail(result []byte) error { return r.Settle(Report{Outcome: WorkFailed, Result: result}) }

// Release settles the Run as [WorkNotRun].
func (r *Run) Release() {
	_ = r.Settle(Report{Outcome: WorkNotRun}) // the caller has an answer of its own
}

// Abandon settles the Run as [WorkUncertain], and returns the refusal for the caller.
func (r *Run) Abandon(cause error) *Error { return r.settleWithoutAnswer(WorkUncertain, cause) }

// Crash settles the Run as [WorkCrashed], and returns the refusal for the caller.
func (r *Run) Crash(cause error) *Error { return r.settleWithoutAnswer(WorkCrashed, cause) }

func (r *Run) settleWithoutAnswer(outcome Outcome, cause error) *Error {
	if refusal, ok := errors.AsType[*Error](r.Settle(Report{Outcome: outcome, Err: cause})); ok {
		return refusal
	}
	return r.holder.refusal(leaveUnknown, cause) // the Run had been settled before
}

// logError logs a message about this Run's record.
func (r *Run) logError(message string, cause error) {
	log := r.engine.log.With("id", r.receipt.ID.String(), "key", note(r.key), "attempt", r.attempt)
	if cause != nil {
		log = log.With("error", cause)
	}
	log.Error(message)
}
