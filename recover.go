package idem

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
)

// Verdict is what a recover hook has found out about an unknown record.
type Verdict int

const (
	// StillUnknown leaves the record as it is.
	StillUnknown Verdict = iota
	// Happened stores the hook's result as the answer to this and every later retry.
	Happened
	// NeverHappened lets the work run now. The steps that it has finished do not run again.
	NeverHappened
)

// RecoverFunc finds out what became of work whose outcome is unknown, usually
// by asking the system that the work would have changed. It is called when a
// retry arrives after the work can no longer be running, by one caller at a
// time across all instances. An error or a panic counts as StillUnknown.
type RecoverFunc[T any] func(ctx context.Context, info Info) (T, Verdict, error)

// recover asks the request's hook about the unknown record in a.record, and acts on the verdict.
// If it returns neither a Run nor an error, a.record has changed.
func (a *arrival) recover() (*Run, error) {
	e := a.engine
	// A record of its own keeps other callers from asking at the same time.
	// The unknown record is not claimed for that, so it stays open to a late result until there is a verdict.
	policy := a.policy
	policy.OnFailure, policy.KeepUnknown = Rerun, policy.Timeout
	asking, _, err := e.Begin(a.ctx, &Request{Strategy: strategyRecover, Key: a.id.String(), Policy: policy})
	if asking == nil {
		return nil, err
	}
	defer asking.discard()

	seen := a.record.Owner
	a.record, err = e.get(a.ctx, a.id)
	if err != nil || a.record.Owner != seen || a.record.State == Done {
		return nil, err
	}
	info, err := a.record.Info()
	if err != nil {
		return nil, err
	}
	result, verdict, err := askHook(asking.Context(), a.req.Recover, info)
	if err != nil {
		e.log.Error("the recover hook failed", "id", a.id.String(), "key", info.Key, "error", err)
		verdict = StillUnknown
	}
	switch verdict {
	case NeverHappened:
		return a.claim(false)
	case Happened:
		return nil, a.resolve(result)
	}
	if _, err := decideOnUnknown(a.policy.OnFailure); err != nil {
		return nil, err
	}
	return a.claim(true)
}

// resolve stores the hook's result, and leaves in a.record whatever is the answer now.
func (a *arrival) resolve(result []byte) (err error) {
	e := a.engine
	err = e.Resolve(e.calls.Context(a.ctx), a.record, result, a.policy.Retention)
	if err != nil && !errors.Is(err, ErrNotOwner) {
		return e.storeFailed(err)
	}
	a.record, err = e.get(a.ctx, a.id)
	return err
}

// discard removes the record of a Run that only kept other callers away, whatever an earlier holder of that record left.
func (r *Run) discard() {
	if leased, ok := r.holder.(*leasedRun); ok {
		leased.replaced = brandNew
	}
	r.retryable.Store(true)
	r.Release()
}

func askHook(ctx context.Context, hook RecoverFunc[[]byte], info Info) (result []byte, verdict Verdict, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return hook(ctx, info)
}
