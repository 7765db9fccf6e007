package idem

import (
	"context"
	"time"
)

// Begin is the first half of [Engine.Execute], for an adapter that cannot wrap its work in a function.
//
// If the work should run now, Begin returns a Run, which the caller must settle. If it returns
// neither a Run nor an error, the Record is done and its Result is the answer. Errors are those of Execute.
func (e *Engine) Begin(ctx context.Context, req *Request) (*Run, Record, error) {
	a := arrival{engine: e, ctx: ctx, req: req}
	run, err := a.begin()
	if req.observation != nil {
		req.observation.decided(run, err)
	}
	if run != nil || err != nil {
		return run, Record{}, err
	}
	return nil, a.record, nil
}

// arrival is one call of Begin on its way to a decision.
type arrival struct {
	engine *Engine
	ctx    context.Context
	req    *Request
	id     ID
	policy Policy
	// record is the latest version that the call has seen. Before the first claim it is absent.
	record Record
	// waitUntil is when the call stops waiting for running work. It is zero until the call first waits.
	waitUntil time.Duration
}

// begin returns a Run, a refusal, or neither when a.record is to be replayed.
func (a *arrival) begin() (run *Run, err error) {
	e, req := a.engine, a.req
	if err := req.validate(); err != nil {
		return nil, err
	}
	if err := e.enter(); err != nil {
		return nil, err
	}
	defer e.leave()
	a.id, a.policy = e.idOf(req), req.Policy.or(e.policy)
	if req.observation != nil {
		req.observation.ID = a.id
	}
	// Other requests learn of a record by losing their claim, which saves a round trip.
	if req.IfNew != nil {
		a.record, err = e.peek(a.ctx, a.id)
	}
	for {
		if err == nil {
			run, err = a.followDecisions()
		}
		size, deferred := deferredSize(err)
		if !deferred {
			break
		}
		err = a.readDeferredResult(size)
	}
	if !req.HoldResult || run != nil || err != nil {
		req.FreeResult()
	}
	return run, err
}

// followDecisions acts on a.record, and on each version that follows it, until the request has its answer.
func (a *arrival) followDecisions() (run *Run, err error) {
	req := a.req
	for run == nil && err == nil {
		if req.observation != nil && !a.record.isFree() {
			req.observation.Earlier = a.record
		}
		if a.record.State == Running && a.nested() {
			return nil, errNested()
		}
		next, refusal := decide(&a.record, req, a.id, a.policy.OnFailure)
		if refusal != nil {
			return nil, refusal
		}
		switch next {
		case replayResult:
			return nil, nil
		case waitForWork:
			err = a.waitForRunningWork()
		case askRecoverHook:
			run, err = a.recover()
		case claimKey:
			run, err = a.claim(false)
		case rerunWork:
			run, err = a.claim(true)
		}
	}
	return run, err
}

// nested reports whether the caller is the work for this very record.
func (a *arrival) nested() bool {
	for outer := range runsAround(a.ctx) {
		holdsLease := outer.receipt.Owner == a.record.Owner
		holdsTransaction := outer.inTransaction() && outer.engine == a.engine && outer.receipt.ID == a.id && !outer.settled.Load()
		if holdsLease || holdsTransaction {
			return true
		}
	}
	return false
}

func errNested() *Error {
	return &Error{Code: ErrInProgress, Detail: "The work for this key called itself with the same key.", Err: ErrNested}
}
