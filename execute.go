package idem

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
)

// Answer is what [Engine.Execute] gives for a request that was not refused.
type Answer struct {
	// Result is the stored result if the answer is a replay, and otherwise the result that the work has reported.
	Result []byte
	// Replayed says that the work did not run, because an earlier request has left its result.
	Replayed bool
	// Stored says that every repeat of the request will get Result.
	Stored bool
	// Receipt names the version of the record that the answer belongs to.
	Receipt Receipt
}

// Execute runs work if the request is the first of its operation, and settles the record by the work's
// [Report]. A repeat waits for running work, and gets the stored result. Most programs call [Do] or use an
// adapter instead. Those are all built on Execute, and so is an adapter for a protocol of your own.
//
// If the work's transaction loses a conflict, Execute runs the work again. If the work panics, Execute logs
// the panic, leaves the record unknown and returns a refusal.
//
// An error is a refusal ([*Error]), an invalid policy, or the error of ctx. After an error the caller must not be
// given the work's own answer. Cancelling ctx stops only the waiting: the work gets the values of ctx, and runs to its end.
func (e *Engine) Execute(ctx context.Context, req *Request, work func(*Run) Report) (Answer, error) {
	if req.observation == nil { // unless the adapter has told the observers itself
		ctx = e.Arrive(ctx, req, req.Op)
		defer e.Leave(req, "")
	}
	var redo Redo
	for {
		run, record, err := e.Begin(ctx, req)
		if err != nil {
			return Answer{}, err
		}
		if run == nil {
			return Answer{Result: record.Result, Replayed: true, Stored: true, Receipt: Receipt{record.ID, record.Owner}}, nil
		}
		report := run.call(work, req.keepPanic)
		answer := Answer{Result: report.Result, Receipt: run.receipt}
		if report.Outcome == WorkContinues {
			return answer, nil
		}
		err = run.Settle(report)
		if report.Final || !redo.Again(ctx, run.RolledBack()) {
			answer.Stored = err == nil && run.settledBy.then == storeResult
			return answer, err
		}
	}
}

// call runs the work. If the work panics, call reports a crash. Where nobody is left to
// read that report, because the panic goes on or the goroutine exits, call settles the run itself.
func (r *Run) call(work func(*Run) Report, keepPanic bool) (report Report) {
	returned := false
	defer func() {
		if returned {
			return
		}
		report = Report{Outcome: WorkCrashed, Err: errors.New("the work panicked"), Final: true}
		if !keepPanic {
			if cause := recover(); cause != nil {
				r.engine.log.Error("the handler panicked", "key", note(r.key), "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
				return
			}
		}
		_ = r.Settle(report) // the panic is the caller's answer
	}()
	report = work(r)
	returned = true
	return report
}
