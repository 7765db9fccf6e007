package idem

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/idem/idem/internal/deadline"
)

const strategyStep = "step"

// ChildKey returns an idempotency key for a call that the guarded work under ctx makes to another service.
// The key has 32 characters. It is the same on every attempt at the same request, and differs by name.
// Outside guarded work nothing tells a retry from a new request, so the key is random.
func ChildKey(ctx context.Context, name string) string {
	var sum [sha256.Size]byte
	if run := runFrom(ctx); run != nil {
		// The credentials stay out, because they may be refreshed between attempts.
		sum = sha256.Sum256(slices.Concat(run.receipt.ID[:], run.fingerprint[:], []byte(name)))
	} else {
		_, _ = rand.Read(sum[:]) // never fails
	}
	return hex.EncodeToString(sum[:16])
}

// Step runs one named part of guarded work, and records its result as [Do] would.
//
// A finished step belongs to its operation, and outlives every attempt. When the work runs again, under [Rerun], after
// a recover hook or after an operator's release, its finished steps give their results without running.
// A step that failed or was cut short does run again, so give an outside service a [ChildKey].
//
// Once a step may have had an effect, an error no longer frees the work's key and is not stored: the record is
// unknown. Only work that has undone its steps may return [Retryable], and those steps then run again.
//
// Outside guarded work a step just runs.
func Step[T any](ctx context.Context, name string, work func(context.Context) (T, error)) (T, error) {
	parent := runFrom(ctx)
	switch {
	case parent == nil:
		return work(ctx)
	case parent.inTransaction():
		return *new(T), errStepInTransaction
	}
	return StepOn(ctx, parent.engine, name, work)
}

var (
	errStepInTransaction = errors.New("idem: this step is inside a transaction, whose rollback would not undo it: run work with steps on an ordinary engine")
	errStepWithoutName   = errors.New(`idem: the step has no name: give it one that no other step of this work has, such as "charge"`)
)

// StepOn is [Step] with the step's record on another engine. Package idemsql uses it to record a step in the step's own transaction.
func StepOn[T any](ctx context.Context, engine *Engine, name string, work func(context.Context) (T, error)) (value T, err error) {
	if name == "" {
		return value, errStepWithoutName
	}
	req := Request{Strategy: strategyStep, Op: name, Key: ChildKey(ctx, ""), Policy: Policy{OnFailure: Rerun, Retention: time.Minute}}
	parent := runFrom(ctx)
	if parent == nil {
		value, _, err = do(ctx, engine, &req, work)
		return value, err
	}
	if parent.inTransaction() && parent.engine != engine {
		return value, errStepInTransaction
	}
	log := parent.stepState().log
	id := parent.describeStep(&req, engine, log)
	if result, found := log.resultOf(id); found {
		parent.noteStep(id, stepped)
		return decodeResult[T](result)
	}
	if err := parent.announceSteps(ctx, log); err != nil {
		parent.noteStep(ID{}, stepped) // as for any step that is refused
		return value, err
	}

	// A step that joins an open transaction is not final before that transaction commits, so it cannot be listed as finished.
	final := engine.ledger == nil || !engine.ledger.Joins(ctx)
	var ran *Run
	value, answer, err := do(ctx, engine, &req, func(ctx context.Context) (T, error) {
		ran = runFrom(ctx)
		returned := false
		defer func() {
			if !returned { // the work around the step may recover from its panic
				parent.noteStep(ID{}, stepInDoubt)
			}
		}()
		value, err := work(ctx)
		returned = true
		return value, err
	})
	switch {
	case answer.Stored:
		parent.noteStep(id, stepped)
		if final {
			log.addFinished(id, parent.stepPath(name), answer.Result)
		}
	case ran == nil && invitesRetry(err): // the step was refused, and an earlier attempt at it may have left something
		parent.noteStep(ID{}, stepped)
	case ran == nil || !ran.leftNothing(err):
		parent.noteStep(ID{}, stepInDoubt)
	}
	return value, err
}

// announceSteps records that the operation has steps, before the first of them runs. After a release, that keeps
// the same request from repeating the steps under other credentials. Work without credentials is spared the write.
func (r *Run) announceSteps(ctx context.Context, log *stepLog) error {
	if !r.hasCredentials || r.inTransaction() {
		return nil
	}
	if _, err := r.engine.calls.Retry(ctx, deadline.FewTries, isDefinite, log.announce); err != nil {
		return r.engine.storeFailed(err)
	}
	return nil
}

// describeStep completes the request for a step of this Run, and returns the id of the step's record.
func (r *Run) describeStep(req *Request, engine *Engine, log *stepLog) ID {
	req.stepOf, req.Labels = r, []Label{{"parent", r.key}}
	// The step times out with its parent, so that whoever takes the parent over finds the step over too.
	req.Policy.Timeout, req.Policy.Lease = max(r.timeLeft(), time.Millisecond), r.policy.Lease
	req.Policy.Retention, req.Policy.KeepUnknown = log.keepSteps, log.keepSteps
	origin := hex.EncodeToString(r.origin[:])
	req.Scope = origin
	// A step that has been undone runs again under a new id, since its old record cannot be removed.
	for undone := 1; log.isUndone(engine.idOf(req)); undone++ {
		req.Scope = origin + "/" + strconv.Itoa(undone)
	}
	return engine.idOf(req)
}

// stepPath returns the name under which operators see a step of this Run: "pay/reserve" for a step inside the step "pay".
func (r *Run) stepPath(name string) string {
	if r.stepOf == nil {
		return name
	}
	return r.stepOf.stepPath(r.op) + "/" + name
}

// leftNothing reports whether a step that has ended with err certainly had no effect.
func (r *Run) leftNothing(err error) bool {
	if r.inTransaction() { // it was rolled back, unless its commit is in doubt
		return r.settledBy.then != storeResult || errors.Is(err, ErrRolledBack)
	}
	return r.settledBy.when == saidRetryable
}

// runSteps is what a Run knows about its steps.
type runSteps struct {
	// log is that of the operation. The Run of a step shares the log of the work around it.
	log *stepLog

	mu sync.Mutex
	// passed has the ids of the finished steps that this attempt has run or replayed.
	passed []ID
}

// stepState returns the Run's runSteps, which are made when the first step begins.
func (r *Run) stepState() *runSteps {
	if steps := r.steps.Load(); steps != nil {
		return steps
	}
	steps := &runSteps{}
	if r.stepOf != nil {
		steps.log = r.stepOf.stepState().log
	} else {
		steps.log = newStepLog(r.engine, r.receipt.ID, r.origin, r.policy)
	}
	r.steps.CompareAndSwap(nil, steps)
	return r.steps.Load()
}

// noteStep tells this Run, and all guarded work around it, that a step may have had an effect.
// The id is that of a finished step, or else zero.
func (r *Run) noteStep(id ID, what fact) {
	for outer := range runsAround(&r.ctx) {
		outer.stepFacts.Or(uint32(what))
	}
	for outer := r; outer != nil && id != (ID{}); outer = outer.stepOf {
		steps := outer.stepState()
		steps.mu.Lock()
		steps.passed = append(steps.passed, id)
		steps.mu.Unlock()
	}
}

// undoSteps is for work that has said that it is retryable. The finished steps that this attempt has passed will
// run again. A step that only an earlier attempt has reached stays finished, since this attempt cannot have undone it.
func (r *Run) undoSteps() {
	steps := r.steps.Load()
	if steps == nil || r.inTransaction() {
		return
	}
	steps.mu.Lock()
	defer steps.mu.Unlock()
	steps.log.addUndone(steps.passed)
}

// saveSteps writes the step log before the record is left in the given state. An operation
// that is over needs no log, so work that ends well and quickly never lists its steps.
func (r *Run) saveSteps(ctx context.Context, state State) error {
	steps := r.steps.Load()
	switch {
	case steps == nil:
		return nil
	case r.stepOf == nil && state != Unknown:
		steps.log.close()
		return nil
	case state == Done:
		return nil
	}
	return steps.log.flush(ctx)
}
