package storekit

import (
	"errors"
	"fmt"

	"github.com/idem/idem"
)

// Unavailable returns the error for a call that certainly changed nothing. why is shown to callers, and
// speaks of the store, as in "its disk is full". err is only logged.
//
// If the call may have taken effect, as after a lost reply, return any other error.
func Unavailable(why string, err error) *idem.Error {
	return idem.RetryLater(idem.ErrStoreUnavailable, "The idempotency store is unavailable, and the request was not run: "+why+".", err)
}

// InDoubt returns an error with the same text that wraps nothing, so that it no longer says that nothing changed.
// Use it when a step fails after an earlier step of the same call may have written. InDoubt(nil) is nil.
func InDoubt(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.Error())
}

// NotSent turns an error that wraps [ErrNotSent] into one of [Unavailable]. It returns any other error as it is.
func NotSent(err error) error {
	switch {
	case errors.Is(err, errClosed):
		return Unavailable("it is closed", err)
	case errors.Is(err, ErrNotSent):
		return Unavailable("it is not keeping up", err)
	}
	return err
}

// CheckQuery returns an error for a listing that has no limit.
func CheckQuery(query idem.Query) error {
	if query.Limit <= 0 {
		return fmt.Errorf("idem: Query.Limit is %d: it must be positive", query.Limit)
	}
	return nil
}

// ErrBadCursor is wrapped by the error of [BadCursor].
var ErrBadCursor = errors.New("is not the Next of a page")

// BadCursor returns the error for a listing whose After is not a value that the store gave out.
func BadCursor(query idem.Query) error {
	return fmt.Errorf("idem: %q %w", query.After, ErrBadCursor)
}
