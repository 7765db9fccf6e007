package idemmq

import (
	"context"
	"errors"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/marks"
)

// The first byte of a stored result.
const (
	resultHandled = marks.ResultHandled // followed by the work's output
	resultFailed  = 65                  // followed by its error's text
)

var (
	handledWithoutOutput = []byte{resultHandled}

	errMarkedRetryable = errors.New("idemmq: the handler called idem.MarkRetryable, so it has done nothing")
	errExited          = errors.New("the handler ended its goroutine")
)

// attempt acknowledges, or returns why not.
func (c *Consumer[M]) attempt(ctx context.Context, req *idem.Request, message M, work Work[M]) (Outcome, error) {
	ctx = c.engine.Arrive(ctx, req, req.Op)
	defer c.engine.Leave(req, "")
	for redo := (idem.Redo{}); ; {
		run, record, err := c.engine.Begin(ctx, req)
		switch {
		case err != nil:
			return Outcome{}, err
		case run == nil:
			return replay(record.Result)
		}
		if output, err := runWork(run, message, work); !redo.Again(ctx, run.RolledBack()) {
			return Outcome{Action: Acknowledge, Output: output}, err
		}
	}
}

func runWork[M any](run *idem.Run, message M, work Work[M]) (output []byte, err error) {
	returned := false
	defer func() {
		if !returned {
			_ = run.Crash(errExited) // there is nobody to tell, or a panic has settled the run already
		}
	}()
	err = catchPanic(func() (err error) {
		output, err = work(run.Context(), message)
		returned = true
		return err
	})
	switch {
	case !returned:
		return nil, run.Crash(err)
	case marks.IsUncertain(err):
		return nil, run.Abandon(err)
	case err != nil:
		if marks.IsRetryable(err) {
			idem.MarkRetryable(run.Context())
		}
		if refusal := run.Fail(append([]byte{resultFailed}, err.Error()...)); refusal != nil {
			return nil, refusal
		}
		return nil, &workError{err}
	case run.Retryable():
		run.Release()
		return nil, errMarkedRetryable
	case len(output) == 0:
		return nil, run.Complete(handledWithoutOutput)
	}
	return output, run.Complete(append([]byte{resultHandled}, output...))
}

// replay takes a result that it did not write, as when a record was resolved by hand, for a success with no output.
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
