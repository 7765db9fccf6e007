package idemhttp

import (
	"cmp"
	"context"
	"errors"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp/adapter"
)

// attempt is one run of the handler. A request gets a further attempt if its transaction loses a conflict.
type attempt struct {
	// work is the handler's context. It is nil while no attempt is under way.
	work context.Context
	// run is nil for a request that has no record and only takes the route's lock.
	run    *idem.Run
	lock   *routeLock
	report idem.Report
	// lockRefusal says why the handler did not get its lock, and so was not called.
	lockRefusal error
	// unload gives back the memory of a response that was read from disk to be stored.
	unload func()
	// endUnrecorded is set for a request that has no record. See [idem.Engine.WithoutRecord].
	endUnrecorded func()
}

// Execute implements [adapter.Exchange].
func (x *exchange) Execute(handler adapter.Handler) (adapter.Action, error) {
	x.arrive()
	err := x.read()
	switch {
	case errors.Is(err, errHandshake):
		return adapter.Pass, nil
	case err != nil:
		return adapter.Refuse, err
	case x.keyless:
		return x.executeWithoutRecord(handler)
	}
	recent, answer := x.replayRecent()
	if answer.Replayed {
		return x.answerDuplicate(answer)
	}
	if err := x.completeRequest(); err != nil {
		return adapter.Refuse, err
	}

	answer, err = x.guard.engine.Execute(x.ctx, &x.request, func(run *idem.Run) idem.Report {
		x.discardAttempt(handler)
		x.run = run
		return x.callHandler(run.Context(), handler)
	})
	if err == nil && recent != nil {
		recent.store(&x.tag, answer.Receipt)
	}
	nested := errors.Is(err, idem.ErrNested) && x.work == nil // an outer guard has the record
	switch {
	case nested && x.guard.locker != nil:
		return x.executeWithoutRecord(handler)
	case nested:
		return adapter.Pass, nil
	case answer.Replayed:
		x.discardAttempt(handler)
		return x.answerDuplicate(answer)
	}
	return x.conclude(handler, err)
}

// executeWithoutRecord runs the handler under the route's lock alone.
func (x *exchange) executeWithoutRecord(handler adapter.Handler) (adapter.Action, error) {
	ctx := x.ctx
	if idem.Attempt(ctx) == 0 { // a client that hangs up must not free the lock under the work
		ctx = context.WithoutCancel(ctx)
	}
	ctx, x.endUnrecorded = x.guard.engine.WithoutRecord(ctx)
	var err error
	report := x.callHandler(ctx, handler)
	if report.Outcome != idem.WorkContinues {
		err = x.settle()
	}
	return x.conclude(handler, err)
}

// callHandler takes the route's lock, if it has one, and runs the handler.
func (x *exchange) callHandler(ctx context.Context, handler adapter.Handler) idem.Report {
	x.work = ctx
	if x.guard.locker != nil {
		x.lock, x.lockRefusal = x.takeLock(ctx)
		if x.lockRefusal != nil {
			// Retryable frees only this guard's record. An outer guard decides by the refusal and by its own finished steps.
			x.report = idem.Report{Outcome: idem.WorkRefused, Err: idem.Retryable(x.lockRefusal)}
			return x.report
		}
		x.work = &x.lock.ctx
	}
	x.noteReport(handler.Run(x.work))
	return x.report
}

// noteReport keeps the handler's report, and adds what only the guard knows: an interruption, or a released key.
func (x *exchange) noteReport(report idem.Report) {
	if x.lock != nil || x.run == nil {
		report.Interrupted = x.interrupted()
	}
	if x.released || x.run != nil && x.run.Retryable() {
		report.Err = idem.Retryable(cmp.Or(report.Err, errReleased))
	}
	x.report = report
}

var errReleased = errors.New("the handler has released its key")

// interrupted returns why the handler has been cancelled, or nil.
func (x *exchange) interrupted() error {
	if x.lock != nil {
		if cause := x.lock.interruption(); cause != nil {
			return cause
		}
	}
	if x.run != nil {
		return x.run.Interrupted()
	}
	return context.Cause(x.work)
}

// settle ends an attempt that [idem.Engine.Execute] has not settled, because it has no record or its body was streamed.
// It returns a refusal if the handler's response must not be sent.
func (x *exchange) settle() error {
	if x.run != nil {
		return x.run.Settle(x.report)
	}
	if x.report.HasAnswer() {
		return nil
	}
	return &idem.Error{Code: idem.ErrOutcomeUnknown, Err: errors.Join(x.report.Interrupted, x.report.Err),
		Detail: "The request was started but did not finish, so it may or may not have taken effect. Find out before you send it again."}
}

// conclude returns what the adapter must do after the handler has run, or after the request has been refused with err.
func (x *exchange) conclude(handler adapter.Handler, err error) (adapter.Action, error) {
	if err == nil && x.report.Outcome == idem.WorkContinues {
		return adapter.Stream, nil
	}
	err = cmp.Or(err, x.lockRefusal)
	if err != nil {
		x.discardAttempt(handler)
		return adapter.Refuse, err
	}
	x.finishAttempt()
	return adapter.Send, nil
}

// finishAttempt ends an attempt whose response is going to be sent.
func (x *exchange) finishAttempt() {
	x.endAttempt()
	x.dropBody()
	x.noteProxyRefusal()
	x.logRequest("executed", x.status)
}

// endAttempt frees the lock and the memory that an attempt needs until its record is settled. It may be called more than once.
func (x *exchange) endAttempt() {
	x.report.Result = nil // it may be a large body that was read back from disk, which a slow client must not keep in memory
	if x.unload != nil {
		x.unload()
	}
	if x.endUnrecorded != nil {
		x.endUnrecorded()
	}
	if x.lock != nil {
		x.lock.end(x.req.Context(), x.report.MayBeRunning())
	}
	x.unload, x.endUnrecorded, x.lock = nil, nil, nil
}

// discardAttempt forgets an attempt whose response is not going to be sent, if there was one.
func (x *exchange) discardAttempt(handler adapter.Handler) {
	if x.work == nil {
		return
	}
	x.endAttempt()
	if x.lockRefusal == nil {
		handler.Discard()
	}
	x.resetRecording(&x.guard.memory)
	x.attempt = attempt{}
}

// answerDuplicate prepares the replay of the stored result, or refuses the duplicate if the options say so.
func (x *exchange) answerDuplicate(answer idem.Answer) (adapter.Action, error) {
	defer x.request.FreeResult()
	if x.guard.options.RejectDuplicates {
		return adapter.Refuse, x.guard.errDuplicate()
	}
	x.dropBody()
	if err := x.keepResult(answer.Receipt, answer.Result); err != nil {
		return adapter.Refuse, err
	}
	return adapter.Replay, nil
}
