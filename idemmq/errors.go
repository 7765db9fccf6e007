package idemmq

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/idem/idem"
)

var (
	// ErrNacked is the failure of a handler that asked for a redelivery through the message, and returned nil.
	ErrNacked = errors.New("idemmq: the handler asked for the message to be delivered again")
	// ErrRejected is the [Permanent] failure of a handler that rejected the message for good, and returned nil.
	ErrRejected = Permanent(errors.New("idemmq: the handler rejected the message"))
)

// Permanent marks a handler's error that no retry can cure, such as a payload that does not
// parse. The message is offered to [Options.GiveUp]. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// workError marks the handler's own error. That error may wrap the refusal of a nested call, which must not be taken for a refusal of this message.
type workError struct{ error }

func (e *workError) Unwrap() error { return e.error }

// refusalOf returns the engine's refusal of this very message, or nil.
func refusalOf(err error) *idem.Error {
	if _, own := errors.AsType[*workError](err); own {
		return nil
	}
	refusal, _ := errors.AsType[*idem.Error](err)
	return refusal
}

func refusedAs(err error, code idem.Code) bool {
	refusal := refusalOf(err)
	return refusal != nil && refusal.Code == code
}

func retryCannotHelp(err error) bool {
	if refusal := refusalOf(err); refusal != nil {
		return !refusal.Retry
	}
	_, permanent := errors.AsType[*permanentError](err)
	return permanent
}

func errIDReused() error {
	return &idem.Error{Code: idem.ErrKeyReused, Detail: "This id was first used for a message with another payload or envelope. " +
		"If the two are different messages, give each its own id, or derive one with Options.ID. If they are copies, set Options.IDOnly."}
}

// catchPanic turns a panic of call into an error. The error leaves out the panic's value, which may hold the payload, unless it is a runtime error.
func catchPanic(call func() error) (err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case runtime.Error:
			err = fmt.Errorf("panic: %w\n%s", value, debug.Stack())
		default:
			err = fmt.Errorf("panic with a value of type %T\n%s", value, debug.Stack())
		}
	}()
	return call()
}
