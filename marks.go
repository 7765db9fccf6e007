package idem

import (
	"context"
	"errors"
)

// Retryable marks the error of work that has done nothing, or has undone its steps. [Do] returns
// the error and frees the key, so that a retry runs the work again. Retryable(nil) is nil.
func Retryable(err error) error {
	if err == nil {
		return nil
	}
	return &retryableError{err: err}
}

// Uncertain marks the error of work that cannot tell whether it took effect, as when a reply is lost.
// [Do] leaves the record unknown, even if the work has also called [MarkRetryable]. The
// error that Uncertain returns matches [ErrOutcomeUnknown]. Uncertain(nil) is nil.
func Uncertain(err error) error {
	if err == nil {
		return nil
	}
	return &uncertainError{err}
}

// MarkRetryable says that the guarded work under ctx has done nothing, or has undone its steps.
// Its answer goes to the caller but is not stored, and a retry runs the work again.
// Outside guarded work MarkRetryable does nothing.
func MarkRetryable(ctx context.Context) {
	if run := runFrom(ctx); run != nil {
		run.retryable.Store(true)
	}
}

type retryableError struct {
	err error
	// spent says that the error has freed a key already. It does not speak
	// for the guarded work around that call, which may well have done something.
	spent bool
}

func (e *retryableError) Error() string { return e.err.Error() }
func (e *retryableError) Unwrap() error { return e.err }

type uncertainError struct{ err error }

func (e *uncertainError) Error() string        { return e.err.Error() }
func (e *uncertainError) Unwrap() error        { return e.err }
func (e *uncertainError) Is(target error) bool { return target == ErrOutcomeUnknown }

func isUncertain(err error) bool {
	_, marked := errors.AsType[*uncertainError](err)
	return marked
}

// isRetryable reports whether err frees the key of the work that has returned it.
func isRetryable(err error) bool {
	mark, marked := errors.AsType[*retryableError](err)
	return marked && !mark.spent && !isUncertain(err)
}

// invitesRetry reports whether err is a refusal that tells its caller to send the request again.
func invitesRetry(err error) bool {
	refusal, refused := errors.AsType[*Error](err)
	return refused && refusal.Retry
}
