package idem

import (
	"cmp"
	"context"
	"errors"
	"strconv"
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
//
// An error is stored as well, and repeats get it as a [*ReplayedError]. It is not stored if it is
// [Retryable] or [Uncertain], if it follows a [Step], or if the policy is [Rerun]. A panic leaves the
// record unknown, and goes on to the caller. When Do itself refuses, the error is an [*Error].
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
	req.Fingerprint, err = fingerprintInput(call.Input)
	if err != nil {
		return zero, err
	}
	if hook != nil {
		req.Recover = func(ctx context.Context, info Info) ([]byte, Verdict, error) {
			value, verdict, err := hook(ctx, info)
			result, _ := encodeValue(value) // what cannot be stored is recorded as such
			return result, verdict, err
		}
	}
	value, _, err := do(ctx, engine, &req, work)
	return value, err
}

// do is [Engine.Execute] for work that returns a value or an error.
func do[T any](ctx context.Context, engine *Engine, req *Request, work func(context.Context) (T, error)) (T, Answer, error) {
	var value, zero T
	if err := cmp.Or(checkStorable[T](), ctx.Err()); err != nil {
		return zero, Answer{}, err
	}
	var failure, encodeErr error
	req.keepPanic = true
	answer, err := engine.Execute(ctx, req, func(run *Run) Report {
		value, failure = work(run.Context())
		if failure != nil {
			return Report{Outcome: WorkFailed, Result: encodeError(failure), Err: failure}
		}
		var result []byte
		result, encodeErr = encodeValue(value)
		return Report{Outcome: WorkSucceeded, Result: result}
	})
	switch {
	case err != nil:
		return zero, answer, err
	case answer.Replayed:
	case isRetryable(failure):
		return zero, answer, &retryableError{err: failure, spent: true}
	case failure != nil:
		return zero, answer, failure
	case errors.Is(encodeErr, errResultTooLarge):
		return value, answer, nil
	case encodeErr != nil:
		return value, answer, errResultNotStored("it cannot be written as JSON", encodeErr)
	}
	value, err = decodeResult[T](answer.Result)
	return value, answer, err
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
