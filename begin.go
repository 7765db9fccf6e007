package idem

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/idem/idem/internal/deadline"
)

// Request describes one attempt at an operation, for [Engine.Begin].
type Request struct {
	// With the engine's namespace, these four are the [Identity].
	Strategy, Op, Scope, Key string
	// SecretScope stores the scope as a hash.
	SecretScope bool

	// Fingerprint must match for a repeat to count as the same request.
	Fingerprint [sha256.Size]byte
	// Credentials must match too. Only a hash of them is stored.
	Credentials []byte
	// Format1Credentials returns what Credentials were for this request when records had format 1,
	// so that those records still replay. It is called only for such a record. Nil means Credentials.
	Format1Credentials func() []byte
	// TrustedScope says that Scope alone proves the caller, and ignores Credentials.
	TrustedScope bool

	// These help an operator to find the work. Each is cut at 1 KiB.
	Method, Path string
	Labels       []Label

	Policy Policy
	// Recover, if set, is asked about an unknown record. Its result is stored
	// as a Run's would be.
	Recover RecoverFunc[[]byte]
	// IfNew, if set, is the refusal for an operation that has no record: only a repeat is served.
	IfNew *Error
	// HoldResult keeps the memory of a large result reserved after Begin has returned it, until
	// [Request.FreeResult]. Other large results wait meanwhile, so never hold one while a client is being served.
	HoldResult bool

	visit      *visit
	freeResult func()
}

// ErrNested is the cause of the in-progress refusal that work gets when it
// begins its own operation again, which could only wait for itself.
var ErrNested = errors.New("idem: the call is nested inside the work for the same key")

// Begin is what adapters build on; most programs want [Do] or an adapter instead.
//
// It returns a Run if the work should run now, and the caller must then settle
// that Run. With a nil Run and a nil error, the Record is done and its Result is
// the answer. An error is a refusal ([*Error]), an invalid policy, or the error
// of ctx. Only waiting is cut short by ctx: it lends the Run its values alone.
func (e *Engine) Begin(ctx context.Context, req *Request) (run *Run, _ Record, err error) {
	if req.visit != nil {
		defer func() { req.visit.decided(run, err) }()
	}
	if strings.TrimSpace(req.Key) == "" {
		return nil, Record{}, &Error{Code: ErrKeyMissing, Detail: "The key is empty. Give each operation a key of its own, and use it on every retry."}
	}
	if err := req.Policy.Validate(); err != nil {
		return nil, Record{}, fmt.Errorf("idem: %w", err)
	}
	space, _ := workspaces.Get().(*workspace)
	defer workspaces.Put(space)
	lane := &e.lanes[space.lane]
	if err := e.enter(lane); err != nil {
		return nil, Record{}, err
	}
	defer e.leave(lane)
	a := arrival{engine: e, ctx: ctx, req: req, lane: lane, meta: &space.meta}
	a.id = Identity{e.namespace, req.Strategy, req.Op, req.Scope, req.Key}.ID()
	a.policy = req.Policy.or(e.policy)
	if req.visit != nil {
		req.visit.ID = a.id
	}
	if run, err = a.decideAndRead(); run != nil || err != nil {
		return run, Record{}, err
	}
	return nil, a.record, nil
}

// arrival is one call of Begin on its way to a decision.
type arrival struct {
	engine    *Engine
	ctx       context.Context
	req       *Request
	id        ID
	policy    Policy
	lane      *lane
	meta      *[]byte
	record    Record        // the latest that it has seen
	waitUntil time.Duration // zero until it first waits
	origin    Owner         // of that record's first attempt
}

// decide returns a Run, a refusal, or neither when a.record is to be replayed.
func (a *arrival) decide() (run *Run, err error) {
	for run == nil && err == nil {
		if a.record.State == Absent {
			run, err = a.faceAbsent()
			continue
		}
		if a.req.visit != nil {
			a.req.visit.Earlier = a.record
		}
		if a.record.State == Running && a.nested() {
			return nil, errNested()
		}
		var stored meta
		if err := stored.parse(a.record.Meta); err != nil {
			return nil, err
		}
		if err := stored.match(a.req, a.id); err != nil || a.record.State == Done {
			return nil, err
		}
		var info Info
		if info, a.origin, err = a.record.describe(); err != nil {
			break
		}
		if info.State == Running {
			err = a.wait()
		} else {
			run, err = a.faceUnknown(info)
		}
	}
	return run, err
}

func (a *arrival) faceAbsent() (run *Run, err error) {
	if a.req.IfNew == nil {
		return a.claim(Owner{}, 1)
	}
	if a.record, err = a.engine.peek(a.id); err == nil && a.record.State == Absent {
		err = a.req.IfNew
	}
	return nil, err
}

// nested reports whether the caller is the work for this very record.
func (a *arrival) nested() bool {
	for outer := range runsAround(a.ctx) {
		if outer.lease.Owner == a.record.Owner || outer.inTransaction() && outer.lease.ID == a.id && outer.engine == a.engine && !outer.settled.Load() {
			return true
		}
	}
	return false
}

func errNested() *Error {
	return &Error{Code: ErrInProgress, Detail: "The work for this key called itself with the same key.", Err: ErrNested}
}

// claim returns a Run if it won, and otherwise leaves the winner in a.record.
func (a *arrival) claim(replace Owner, attempt int) (*Run, error) {
	e := a.engine
	if err := e.mayClaim(a.ctx); err != nil {
		return nil, err
	}
	var fields metaFields
	if attempt > 1 {
		fields.origin = a.origin
	}
	*a.meta = e.appendMeta((*a.meta)[:0], a.req, a.id, attempt, a.policy.Timeout, &fields)
	claim := Claim{
		Lease: Lease{ID: a.id, Owner: newOwner(e.mark), For: a.policy.Lease, Keep: a.policy.keepUnfinished()},
		Meta:  *a.meta, Replace: replace,
	}
	if e.ledger != nil {
		return a.claimInTransaction(claim)
	}
	sent := e.now()
	doubtful, err := e.deferringCalls.Retry(deadline.FewTries, isDefinite, func(ctx context.Context) (err error) {
		start := e.startCall()
		a.record, err = e.store.Claim(ctx, claim)
		e.endCall("claim", start, err)
		return err
	})
	won := err == nil && a.record.Owner == claim.Owner
	if err == nil && a.record.State == Absent {
		err = errors.New("the store neither took the claim nor returned a record")
	}
	// Work must not start on a hold that is about to end, or it would turn unknown for nothing.
	if won && e.now()-sent >= min(a.policy.Lease*2/3, a.policy.Timeout) {
		err = errors.New("the claim took most of the lease or all of the run timeout")
	}
	if !won && !doubtful {
		if err != nil {
			return nil, e.storeFailed(err)
		}
		return nil, nil
	}

	run := a.newRun(claim.Lease, attempt, sent, nil)
	run.doubtful = doubtful
	if won && err == nil {
		return run, nil
	}
	// Nothing ran, but the claim may be in the store or still on its way there.
	run.withdraw(replace != Owner{})
	if err != nil {
		return nil, e.storeFailed(err)
	}
	return nil, nil
}

func (a *arrival) faceUnknown(info Info) (*Run, error) {
	rerun := a.policy.OnFailure == Rerun
	if left := info.StoppedBy.Sub(a.record.ReadAt); left > 0 {
		return nil, errOutcomeUnknown(nil, rerun, left)
	}
	if a.req.Recover != nil {
		return a.recover(info)
	}
	return a.stillUnknown(info)
}

func (a *arrival) stillUnknown(info Info) (*Run, error) {
	if a.policy.OnFailure == Rerun {
		return a.claim(a.record.Owner, info.Attempt+1)
	}
	return nil, errOutcomeUnknown(nil, false, 0)
}
