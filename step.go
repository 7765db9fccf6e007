package idem

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"time"

	"github.com/idem/idem/internal/marks"
)

// ChildKey returns a key for a call that the guarded work under ctx makes to another service. It has
// 32 characters, is the same on every attempt at the same request, and differs by name. Outside
// guarded work nothing tells a retry from a new request, and the key is random.
func ChildKey(ctx context.Context, name string) string {
	var sum [sha256.Size]byte
	if run := runFrom(ctx); run != nil {
		// Not the credentials, which may be refreshed between attempts.
		sum = sha256.Sum256(slices.Concat(run.lease.ID[:], run.fingerprint[:], []byte(name)))
	} else {
		_, _ = rand.Read(sum[:]) // never fails
	}
	return hex.EncodeToString(sum[:16])
}

// Step runs one named part of guarded work, and records its result as [Do] would. When the work runs
// again, under [Rerun], its finished steps give their results without running. A step that failed or
// was cut short runs again, so give an outside service [ChildKey].
//
// Once a step may have had an effect, an error or a status code no longer frees the work's key: the
// record is unknown, which under Rerun means that the same request resumes it. Work that frees the key
// itself, with [Retryable], must have undone its steps, since they all run again. Outside guarded work a step just runs.
func Step[T any](ctx context.Context, name string, work func(context.Context) (T, error)) (T, error) {
	parent := runFrom(ctx)
	if parent == nil {
		return work(ctx)
	} else if parent.inTransaction() {
		return *new(T), errStepInTransaction
	}
	return StepOn(ctx, parent.engine, name, work)
}

var errStepInTransaction = errors.New("idem: this step is inside a transaction, whose rollback would not undo it: run work with steps on an ordinary engine")

// StepOn is [Step] with the record on another engine, as package idemsql needs.
func StepOn[T any](ctx context.Context, engine *Engine, name string, work func(context.Context) (T, error)) (value T, err error) {
	if name == "" {
		return value, errors.New(`idem: the step has no name: give it one that no other step of this work has, such as "charge"`)
	}
	req := Request{Strategy: "step", Op: name, Key: ChildKey(ctx, ""), Policy: Policy{OnFailure: Rerun, Retention: time.Minute}}
	if parent := runFrom(ctx); parent != nil {
		if parent.inTransaction() && parent.engine != engine {
			return value, errStepInTransaction
		}
		// Once the key has been free again, the work is new and so are its steps.
		origin := parent.origin()
		req.Scope, req.Labels = hex.EncodeToString(origin[:]), []Label{{"parent", parent.key}}
		// It ends with its parent, so that a takeover of that finds it over too.
		req.Policy.Timeout = max(parent.ctx.deadline-parent.engine.now(), time.Millisecond)
		req.Policy.Lease, req.Policy.Retention, req.Policy.KeepUnknown = parent.lease.For, parent.keepUnknown, parent.keepUnknown
	}
	var failure error
	value, err = do(ctx, engine, &req, func(ctx context.Context) (value T, _ error) {
		value, failure = work(ctx)
		return value, failure
	})
	_, harmless := errors.AsType[*marks.Retryable](failure)
	if rolledBack := failure != nil && engine.ledger != nil; err == nil || !harmless && !rolledBack {
		for outer := range runsAround(ctx) {
			outer.stepped.Store(true)
		}
	}
	return value, err
}
