package idem

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/idem/idem/internal/marks"
)

// Call names one operation for [Do].
type Call struct {
	// Op names the kind of work, such as "charge". It is required, and renaming
	// it makes every stored key new again.
	Op string
	// Scope gives each user or tenant its own keys. Set it whenever callers choose the keys.
	Scope string
	// Key is the same on every retry, and differs between operations. It is required.
	Key string
	// Input is compared, as JSON, with the first call's: a difference is refused
	// as key-reused. Fields that encoding/json skips do not count.
	Input any
	// Labels help an operator to find the work behind the record.
	Labels []Label
	// Policy overrides the engine's.
	Policy Policy
}

// Do runs work at most once for the call's key, and gives every repeat the
// first outcome.
//
// The result is stored as JSON, up to 4 MiB. The first caller gets it decoded
// from the stored form too, so that a type which does not survive shows at once.
// An error is stored as well, and repeats get it as a [*ReplayedError], unless
// it is [Retryable] or [Uncertain] or the policy is [Rerun]. A panic leaves the
// record unknown and goes on. When Do itself refuses, the error is an [*Error].
//
// The work's context is not cancelled with ctx; see [Run.Context].
func Do[T any](ctx context.Context, engine *Engine, call Call, work func(context.Context) (T, error)) (T, error) {
	return DoOrRecover(ctx, engine, call, work, nil)
}

// DoOrRecover is [Do] with a hook that is asked when the record is unknown.
func DoOrRecover[T any](ctx context.Context, engine *Engine, call Call, work func(context.Context) (T, error), hook RecoverFunc[T]) (T, error) {
	var zero T
	if call.Op == "" {
		return zero, errors.New(`idem: Call.Op is empty: name the kind of work, such as "charge"`)
	}
	req := Request{Strategy: "call", Op: call.Op, Scope: call.Scope, Key: call.Key, Labels: call.Labels, Policy: call.Policy}
	var err error
	if req.Fingerprint, err = fingerprintInput(call.Input); err != nil {
		return zero, err
	}
	if hook != nil {
		req.Recover = func(ctx context.Context, info Info) ([]byte, Verdict, error) {
			value, verdict, err := hook(ctx, info)
			result, _ := encodeValue(value) // what cannot be stored is recorded as such
			return result, verdict, err
		}
	}
	return do(ctx, engine, &req, work)
}

func do[T any](ctx context.Context, engine *Engine, req *Request, work func(context.Context) (T, error)) (value T, err error) {
	if err := cmp.Or(checkStorable[T](), ctx.Err()); err != nil {
		return value, err
	}
	ctx = engine.Arrive(ctx, req, req.Op)
	defer engine.Leave(req, "")
	for redo := (Redo{}); ; {
		run, record, err := engine.Begin(ctx, req)
		switch {
		case err != nil:
			return value, err
		case run == nil:
			return decodeResult[T](record.Result)
		}
		if value, err := runWork(run, work); !redo.Again(ctx, run.RolledBack()) {
			return value, err
		}
	}
}

func runWork[T any](run *Run, work func(context.Context) (T, error)) (T, error) {
	defer func() {
		if !run.settled.Load() {
			_ = run.Crash(errors.New("the work panicked")) // the panic is the caller's answer
		}
	}()
	value, err := work(run.Context())
	if err != nil {
		var zero T
		return zero, settleError(run, err)
	}
	result, encodeErr := encodeValue(value)
	if err := run.Complete(result); err != nil {
		var zero T
		return zero, err
	}
	switch {
	case errors.Is(encodeErr, errResultTooLarge):
		return value, nil
	case encodeErr != nil:
		return value, errResultNotStored("it cannot be written as JSON", encodeErr)
	}
	return decodeResult[T](result)
}

func settleError(run *Run, err error) error {
	if marks.IsUncertain(err) {
		return run.Abandon(err)
	}
	if marks.IsRetryable(err) {
		run.retryable.Store(true)
		run.Release()
		// It speaks for this work alone. Guarded work around it may well have done something.
		return &marks.Retryable{Err: err, Spent: true}
	}
	if refusal := run.Fail(encodeError(err)); refusal != nil {
		if unknown, ok := errors.AsType[*Error](refusal); ok {
			unknown.Err = errors.Join(unknown.Err, err)
		}
		return refusal
	}
	return err
}

// Retryable marks an error of work that has done nothing. [Do] returns it and
// frees the key, so that a retry runs the work. Retryable(nil) is nil.
func Retryable(err error) error {
	if err == nil {
		return nil
	}
	return &marks.Retryable{Err: err}
}

// Uncertain marks an error of work that cannot tell whether it took effect, as
// when a reply is lost. [Do] leaves the record unknown. Uncertain(nil) is nil.
func Uncertain(err error) error {
	if err == nil {
		return nil
	}
	return &marks.Uncertain{Err: err}
}

// ReplayedError is the stored error of an earlier call. Only its text survives
// storage, so outcomes that callers must tell apart belong in the result.
type ReplayedError struct{ Message string }

func (e *ReplayedError) Error() string { return e.Message }

func errResultNotStored(why string, cause error) *Error {
	return &Error{
		Code: ErrResultNotStored, Err: cause,
		Detail: "The work for this key is done, but its result cannot be given: " + why + ". Do not run it again: look the result up.",
	}
}

var errResultTooLarge = errors.New("the result is larger than " + strconv.Itoa(maxCallResult>>20) + " MiB")
