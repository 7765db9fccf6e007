package idemhttp

import (
	"errors"
	"net/http"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp/adapter"
)

// capture calls serve, which writes its response to the recorder, and returns the report for that response or for a panic.
func (rec *recorder) capture(serve func() adapter.Ending) (report idem.Report) {
	x, returned := rec.x, false
	defer func() {
		if !returned {
			rec.detach()
			report = x.Crashed(recover())
		}
	}()
	rec.ending = serve()
	rec.detach()
	switch rec.ending {
	case adapter.Answered:
		report = rec.reportAnswer(x)
	case adapter.Unanswered:
		report = x.reportUnanswered(rec.w.Header())
	case adapter.Bypassed:
		report = idem.Report{Outcome: idem.WorkCrashed, Err: errors.New("the response was written past the guard")}
	default:
		report = idem.Report{Outcome: idem.WorkCrashed, Err: errors.New("the response was cut off")}
	}
	returned = true
	return report
}

// reportAnswer returns the report for a handler that has returned with a complete response, or without writing one.
func (rec *recorder) reportAnswer(x *exchange) idem.Report {
	header, silent := rec.w.Header(), x.status == 0
	if silent {
		x.recordHead(http.StatusOK, header)
	}
	// A handler that writes nothing has answered 200, unless it stopped because it was cancelled.
	if silent && x.interrupted() != nil {
		return idem.Report{Outcome: idem.WorkFailed}
	}
	if !unchanged(header, x.fields) {
		rec.trailers = trailersOf(header, x.fields)
		// net/http ignores headers that are set after the status. The recorder does the same, although it has not sent the status yet.
		restore(header, x.fields)
	}
	return x.reportResponse(rec.trailers, rec.flushed || rec.stream != nil)
}

// hasBegunToSend reports whether a part of the response may have reached the client, so that no other answer can take its place.
func (rec *recorder) hasBegunToSend() bool {
	return rec.stream != nil || rec.ending == adapter.Bypassed
}

// discard removes the headers that the handler has set, so that another answer can be sent.
func (rec *recorder) discard(x *exchange) {
	if !rec.hasBegunToSend() {
		restore(rec.w.Header(), x.outer)
	}
}

// Stream implements [adapter.Exchange].
func (x *exchange) Stream(w http.ResponseWriter, outer []adapter.Field, write func(http.ResponseWriter) adapter.Ending) error {
	x.outer = append(x.outer, outer...)
	rec := &recorder{w: w, x: x}
	x.noteReport(rec.capture(func() adapter.Ending { return write(rec) }))
	err := x.settle()
	if err == nil {
		x.finishAttempt()
		rec.finish(x, new(http.Request))
		return nil
	}
	x.endAttempt()
	if rec.hasBegunToSend() {
		return adapter.ErrCutOff
	}
	rec.discard(x)
	return err
}
