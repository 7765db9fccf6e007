package idem

import (
	"context"
	"errors"
	"slices"
)

// Report is what an adapter knows when the work has ended.
type Report struct {
	// Outcome says how the work ended. The zero value is WorkCrashed, which never lets work run twice.
	Outcome Outcome
	// Result is what repeats get if the record is stored. The engine does not keep the slice.
	Result []byte
	// Err is the work's error, or nil if its answer is a success. An error that is [Retryable]
	// or [Uncertain] has the same effect as under [Do], whatever the Outcome is.
	Err error
	// Interrupted is why the adapter cancelled the work, if it did, as when a lock is lost.
	// The engine knows of its own cancellations.
	Interrupted error
	// Final says that the work cannot be run again after its transaction has lost a conflict,
	// for example because a part of its answer has been sent.
	Final bool
}

// Outcome says how work ended. The examples are those of HTTP.
type Outcome uint8

const (
	// WorkCrashed is work that has stopped half way and has no answer, as after a panic.
	WorkCrashed Outcome = iota
	// WorkUncertain is work that has no answer and may still be going on elsewhere, as after a lost reply.
	WorkUncertain
	// WorkSucceeded is work whose answer is final, such as a 201 or a declined card.
	WorkSucceeded
	// WorkFailed is work that ended in an error, such as a 500.
	WorkFailed
	// WorkInconclusive is work whose answer does not say whether it happened, such as a 504.
	WorkInconclusive
	// WorkNotRun is work whose answer says that it did nothing, such as a 429.
	WorkNotRun
	// WorkRefused is work whose answer is a refusal of idem's that invites a retry, such as lock-busy.
	WorkRefused
	// WorkContinues is work that has not ended, such as a body that is still being streamed.
	// [Engine.Execute] returns at once, and the adapter must call [Run.Settle] later.
	WorkContinues
)

// OutcomeOfRefusal says how work has ended whose answer is one of idem's own refusals, as when a guard further
// in could not get its lock. Such an answer is no result if it invites a retry, or if it says that the outcome
// is unknown. For any other refusal it reports false, and the answer counts like one of the work's own.
func OutcomeOfRefusal(code Code, retry bool) (outcome Outcome, decided bool) {
	if code == ErrOutcomeUnknown {
		return WorkInconclusive, true
	}
	return WorkRefused, retry
}

// settlement is what becomes of a record when its work has ended. In a transaction,
// storeResult commits and every other settlement rolls back.
type settlement uint8

const (
	// storeResult makes the record done.
	storeResult settlement = iota + 1
	// freeKey puts the record back as the claim found it, which for a first attempt removes it.
	freeKey
	// allowResume leaves the record unknown, and lets a retry resume after the finished steps under any policy.
	allowResume
	// leaveUnknown is for work that has stopped.
	leaveUnknown
	// leaveUnknownAndWait is for work that may be going on. Nothing takes the record over before the run timeout.
	leaveUnknownAndWait
)

// fact is something that the engine knows about work that has ended. A set of facts is their sum.
type fact uint8

const (
	saidRetryable   fact = 1 << iota // the work has said that it did nothing, or has undone its steps
	interrupted                      // the work was cancelled, so its answer may only echo the cancellation
	stepInDoubt                      // a step failed, and may have had an effect
	stepped                          // a step has finished, in this attempt or in an earlier one
	returnedRefusal                  // the work's error is the refusal of a nested call that invites a retry
	underHold                        // the failure policy is Hold
)

// rule is one row of the settlement table.
type rule struct {
	outcomes []Outcome // the row applies to these outcomes, or to all if there are none
	when     fact      // and only if all these facts hold
	then     settlement
	refuse   bool // the caller gets a refusal in place of the work's answer
}

// settlementTable decides what becomes of every record. The first row that applies counts.
// docs/guarantees.md shows the same table, and a test compares the two.
var settlementTable = [...]rule{
	{outcomes: []Outcome{WorkCrashed}, then: leaveUnknown, refuse: true},
	{outcomes: []Outcome{WorkUncertain}, then: leaveUnknownAndWait, refuse: true},
	{when: saidRetryable, then: freeKey},
	{outcomes: []Outcome{WorkSucceeded}, then: storeResult},
	{outcomes: []Outcome{WorkInconclusive}, then: leaveUnknownAndWait},
	{when: interrupted, then: leaveUnknownAndWait, refuse: true},
	{when: stepInDoubt, then: leaveUnknown},
	{outcomes: []Outcome{WorkRefused}, when: stepped, then: allowResume},
	{when: stepped, then: leaveUnknown},
	{outcomes: []Outcome{WorkFailed}, when: underHold | returnedRefusal, then: leaveUnknown},
	{outcomes: []Outcome{WorkFailed}, when: underHold, then: storeResult},
	{then: freeKey},
}

// findRule returns the first row that applies. The last row applies to everything.
func findRule(outcome Outcome, facts fact) *rule {
	for i := range settlementTable {
		row := &settlementTable[i]
		if facts&row.when == row.when && (row.outcomes == nil || slices.Contains(row.outcomes, outcome)) {
			return row
		}
	}
	panic("idem: the settlement table has no last row")
}

// Settle ends the run, and stores its result, frees its key or leaves its record unknown. Only the first call counts.
// If it returns a refusal, the caller must be given that refusal and not the work's own answer.
//
// Settling takes at most 5 s. If the store has not taken the write by then, the write is
// retried in the background, and Settle returns as if it had succeeded. A result over
// [LargeResult] may first have to wait for other large results, and for those background writes to free memory.
func (r *Run) Settle(report Report) error {
	settledBefore := r.settled.Swap(true)
	if settledBefore {
		return nil
	}
	if report.Interrupted == nil {
		report.Interrupted = r.Interrupted()
	}
	r.ctx.cancel(context.Canceled)
	row := report.rule(r.facts())
	r.settledBy = row
	if row.when == saidRetryable {
		r.undoSteps()
	}
	if row.refuse || row.then == leaveUnknownAndWait {
		r.holder.logUnknown(report.cause())
	} else if row.then == leaveUnknown && r.policy.OnFailure == Hold {
		r.holder.logUnknown(errors.Join(errStoppedHalfWay, report.Err))
	}
	if err := r.holder.end(row.then, report.Result); err != nil {
		return err
	}
	// An answer that looks like a success must not reach the caller when its transaction was rolled back.
	falseSuccess := row.then == leaveUnknownAndWait && report.Err == nil && r.inTransaction()
	if row.refuse || falseSuccess {
		return r.holder.refusal(row.then, report.cause())
	}
	return nil
}

var errStoppedHalfWay = errors.New("the work stopped after a step or a nested call")

// facts returns what only the Run knows of what the settlement table asks about.
func (r *Run) facts() fact {
	facts := fact(r.stepFacts.Load())
	if r.retryable.Load() {
		facts |= saidRetryable
	}
	if r.policy.OnFailure == Hold {
		facts |= underHold
	}
	return facts
}

// rule returns the row of the settlement table that applies to this report, given these further facts.
func (report *Report) rule(facts fact) *rule {
	outcome := report.Outcome
	if outcome > WorkRefused { // work that says it continues cannot be settled as anything better
		outcome = WorkCrashed
	}
	if report.Interrupted != nil {
		facts |= interrupted
	}
	if invitesRetry(report.Err) {
		facts |= returnedRefusal
	}
	if isRetryable(report.Err) {
		facts |= saidRetryable
	}
	if isUncertain(report.Err) {
		facts &^= saidRetryable
		if outcome != WorkInconclusive && outcome != WorkCrashed {
			outcome = WorkUncertain
		}
	}
	return findRule(outcome, facts)
}

// HasAnswer reports whether the caller may be given the work's own answer, as far as the report alone can tell.
// It is for work that runs without a record. [Run.Settle] decides the same for work that has one.
func (report *Report) HasAnswer() bool { return !report.rule(0).refuse }

// MayBeRunning reports whether the work may still be going on elsewhere, as far as the report
// alone can tell. A lock that guards such work must be left to lapse, and must not be unlocked.
func (report *Report) MayBeRunning() bool { return report.rule(0).then == leaveUnknownAndWait }

// cause joins the work's error with the reason why the work was cancelled.
func (report *Report) cause() error {
	if report.Interrupted == nil || errors.Is(report.Err, report.Interrupted) {
		return report.Err
	}
	return errors.Join(report.Interrupted, report.Err)
}
