package idem

import (
	"context"
	"fmt"
	"runtime/debug"
)

// Verdict is what a recover hook found out about an unknown record.
type Verdict int

const (
	// StillUnknown leaves the record as it is.
	StillUnknown Verdict = iota
	// Happened stores the hook's result as the answer to this and every later retry.
	Happened
	// NeverHappened lets the work run now.
	NeverHappened
)

// RecoverFunc finds out what became of work whose outcome is unknown, usually
// by asking the system that the work would have changed. It is called when a
// retry arrives after the work can no longer be running, by one caller at a
// time across all instances. An error or a panic counts as StillUnknown.
type RecoverFunc[T any] func(ctx context.Context, info Info) (T, Verdict, error)

// recover asks the hook. Its turn is a record of its own, so that the unknown
// record stays open to a late result until there is a verdict.
func (a *arrival) recover(info Info) (*Run, error) {
	e := a.engine
	policy := a.policy
	policy.OnFailure, policy.KeepUnknown = Rerun, policy.Timeout
	turn, _, err := e.Begin(a.ctx, &Request{Strategy: "recover", Key: a.id.String(), Policy: policy})
	if turn == nil {
		return nil, err
	}
	defer func() { _ = turn.settle(turn.undo(false)) }() // only storing a result can be refused

	seen := a.record.Owner
	if a.record, err = e.get(a.id); err != nil || a.record.Owner != seen || a.record.State == Done {
		return nil, err
	}
	result, verdict, err := askHook(turn.Context(), a.req.Recover, info)
	if err != nil {
		e.log.Error("the recover hook failed", "id", a.id.String(), "key", info.Key, "error", err)
		verdict = StillUnknown
	}
	switch verdict {
	case NeverHappened:
		return a.claim(seen, 1)
	case Happened:
		return nil, a.resolve(seen, info.Attempt, result)
	default:
		return a.stillUnknown(info)
	}
}

// resolve stores a result in place of the version that the hook saw, and leaves
// in a.record whatever is the answer now.
func (a *arrival) resolve(seen Owner, attempt int, result []byte) error {
	run, err := a.claim(seen, attempt)
	if run == nil {
		return err
	}
	if err := run.Complete(result); err != nil {
		return err
	}
	a.record.State, a.record.Meta, a.record.Result = Done, append([]byte(nil), *a.meta...), result
	return nil
}

func askHook(ctx context.Context, hook RecoverFunc[[]byte], info Info) (result []byte, verdict Verdict, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return hook(ctx, info)
}
