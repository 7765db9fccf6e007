package idemmq

import (
	"context"
	"errors"

	"github.com/idem/idem"
)

// The first byte of a stored result.
const (
	resultHandled = 64 // followed by the work's output
	resultFailed  = 65 // followed by its error's text
)

var errMarkedRetryable = errors.New("idemmq: the handler called idem.MarkRetryable, so it has done nothing")

// attempt handles one delivery. It returns the acknowledgement, or an error that says why there is none.
func (c *Consumer[M]) attempt(ctx context.Context, req *idem.Request, message M, work Work[M]) (Outcome, error) {
	var output []byte
	var failure error
	answer, err := c.engine.Execute(ctx, req, func(run *idem.Run) idem.Report {
		// The engine would log the value of a panic, which may be the message's payload.
		crash := catchPanic(func() error {
			output, failure = work(run.Context(), message)
			return nil
		})
		switch {
		case crash != nil:
			return idem.Report{Outcome: idem.WorkCrashed, Err: crash}
		case failure != nil:
			return idem.Report{Outcome: idem.WorkFailed, Result: append([]byte{resultFailed}, failure.Error()...), Err: failure}
		}
		return idem.Report{Outcome: idem.WorkSucceeded, Result: append([]byte{resultHandled}, output...)}
	})
	switch {
	case err != nil:
		return Outcome{}, err
	case answer.Replayed:
		return replay(answer.Result)
	case failure != nil:
		return Outcome{}, &workError{failure}
	case !answer.Stored:
		return Outcome{}, errMarkedRetryable
	case len(output) == 0:
		return Outcome{Action: Acknowledge}, nil
	}
	return Outcome{Action: Acknowledge, Output: output}, nil
}

// replay turns a stored result into the outcome for a duplicate. A result that this package
// did not write, as when an operator has resolved the record, counts as a success with no output.
func replay(result []byte) (Outcome, error) {
	outcome := Outcome{Action: Acknowledge, Duplicate: true}
	switch {
	case len(result) > 0 && result[0] == resultFailed:
		return Outcome{}, Permanent(&idem.ReplayedError{Message: string(result[1:])})
	case len(result) > 1 && result[0] == resultHandled:
		outcome.Output = result[1:]
	}
	return outcome, nil
}
