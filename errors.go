package idem

import (
	"errors"
	"time"
)

// Code names the reason for a refusal. Codes are errors, so that
// errors.Is(err, idem.ErrKeyReused) works on an [*Error].
type Code string

// The reasons for a refusal.
const (
	ErrKeyMissing          Code = "key-missing"
	ErrKeyInvalid          Code = "key-invalid"
	ErrScopeMissing        Code = "scope-missing"
	ErrTokenMissing        Code = "token-missing"
	ErrTokenInvalid        Code = "token-invalid"
	ErrTokenExpired        Code = "token-expired"
	ErrSignatureInvalid    Code = "signature-invalid"
	ErrInProgress          Code = "in-progress"
	ErrLockBusy            Code = "lock-busy"
	ErrDuplicate           Code = "duplicate"
	ErrCallerMismatch      Code = "caller-mismatch"
	ErrResultNotStored     Code = "result-not-stored"
	ErrBodyTooLarge        Code = "body-too-large"
	ErrBodyIncomplete      Code = "body-incomplete"
	ErrKeyReused           Code = "key-reused"
	ErrOutcomeUnknown      Code = "outcome-unknown"
	ErrUpstreamUnavailable Code = "upstream-unavailable"
	ErrStoreUnavailable    Code = "store-unavailable"
	ErrRolledBack          Code = "rolled-back"
	ErrOverloaded          Code = "overloaded"
)

func (c Code) Error() string { return string(c) }

// Error is a refusal: idem did not run the work, or cannot give its result.
type Error struct {
	Code Code
	// Detail names the cause and the remedy, in words fit to show to the caller.
	Detail string
	// Retry says whether sending the same request again can help.
	Retry bool
	// RetryAfter is how long to wait first; zero when there is no advice.
	RetryAfter time.Duration
	// Err is the underlying cause, for logs. It may be nil.
	Err error
}

func (e *Error) Error() string {
	text := "idem: " + string(e.Code) + ": " + e.Detail
	if e.Err != nil {
		text += " (" + e.Err.Error() + ")"
	}
	return text
}

// Is reports whether target is the error's code.
func (e *Error) Is(target error) bool { return target == e.Code }

// Unwrap returns the underlying cause.
func (e *Error) Unwrap() error { return e.Err }

// RetryLater returns a refusal for a temporary condition. It invites a retry in a second.
func RetryLater(code Code, cause string, err error) *Error {
	return &Error{
		Code: code, Detail: cause + " Send the same request again shortly.",
		Retry: true, RetryAfter: time.Second, Err: err,
	}
}

// The causes with which the engine cancels the work's context; see [context.Cause].
var (
	ErrRunTimeout = errors.New("idem: the run timeout has passed")
	ErrLeaseLost  = errors.New("idem: the lease was lost")
	ErrShutdown   = errors.New("idem: the engine was shut down")
)

func errOutcomeUnknown(cause error, rerun bool, after time.Duration) *Error {
	const what = "The work for this key started but its outcome was not recorded, so it may or may not have happened. "
	if rerun {
		return &Error{
			Code: ErrOutcomeUnknown, Err: cause, Retry: true, RetryAfter: max(after, time.Second),
			Detail: what + "Send the same request again: it will run once the earlier attempt cannot still be running.",
		}
	}
	return &Error{
		Code: ErrOutcomeUnknown, Err: cause,
		Detail: what + "It will not be run again. Find out what happened before you use a new key.",
	}
}

func errCallerMismatch() *Error {
	return &Error{
		Code: ErrCallerMismatch,
		Detail: "This key was first used with other credentials. That request may have succeeded, so do not " +
			"try a new key: send the first credentials, or look the result up.",
	}
}

func errKeyReused() *Error {
	return &Error{
		Code:   ErrKeyReused,
		Detail: "This key was first used for a different request. Repeat that request unchanged, or use a new key for a new one.",
	}
}
