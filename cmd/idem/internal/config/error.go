package config

import (
	"fmt"
)

// origin says where a setting was given: a flag, a variable, or a line of the file.
type origin struct {
	place  string
	inFile bool
}

// Error says why a setting cannot be used, and where the setting was given.
type Error struct {
	origin
	err error
}

func (e *Error) Error() string {
	if e.place == "" {
		return e.err.Error()
	}
	return e.place + ": " + e.err.Error()
}

func (e *Error) Unwrap() error { return e.err }

// IsUsage reports whether the fault is in how the command was called, and not in a file.
func (e *Error) IsUsage() bool { return !e.inFile }

func (o origin) wrap(err error) error {
	if err == nil {
		return nil
	}
	return &Error{o, err}
}

func (o origin) errorf(format string, args ...any) error { return o.wrap(fmt.Errorf(format, args...)) }
