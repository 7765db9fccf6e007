// Package marks holds the errors and bytes that say what work has done, for the engine and its adapters alike.
package marks

import "errors"

// Retryable is an error of work that has done nothing.
type Retryable struct {
	Err error
	// Spent says that it has freed a key already, and does not speak for guarded work further out.
	Spent bool
}

func (e *Retryable) Error() string { return e.Err.Error() }
func (e *Retryable) Unwrap() error { return e.Err }

// Uncertain is an error of work that cannot tell whether it took effect.
type Uncertain struct{ Err error }

func (e *Uncertain) Error() string { return e.Err.Error() }
func (e *Uncertain) Unwrap() error { return e.Err }

// IsUncertain outweighs IsRetryable.
func IsUncertain(err error) bool {
	_, marked := errors.AsType[*Uncertain](err)
	return marked
}

// IsRetryable reports whether err frees the key.
func IsRetryable(err error) bool {
	mark, marked := errors.AsType[*Retryable](err)
	return marked && !mark.Spent && !IsUncertain(err)
}

// The first bytes of the stored results that an operator can also give.
const (
	ResultValue   = 1  // of idem.Do
	ResultHandled = 64 // of a message
)
