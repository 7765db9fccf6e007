package httpguard

import (
	"errors"
	"net/http"

	"github.com/idem/idem/internal/httpcore"
)

// errAgain says that the handler's transaction lost to another, and its response is void.
var errAgain = errors.New("the transaction is to be run again")

func run(x *httpcore.Exchange, w http.ResponseWriter, r *http.Request, next Chain) error {
	// These two are never reused, since a handler's goroutine could outlive it.
	call := &struct {
		held     heldRequest
		recorder recorder
	}{recorder: recorder{w: w, x: x}}
	x.Outer = httpcore.Snapshot(x.Outer, w.Header())
	return call.recorder.capture(r, next.Repeatable(), func() Ending {
		defer call.held.end(r)
		return next.Serve(&call.recorder, call.held.start(x.Run.Context(), r, x.Body()))
	})
}

// Capture is for an adapter whose handler has left a body to be streamed. x.Outer must be set. The result is that of capture.
func Capture(x *httpcore.Exchange, w http.ResponseWriter, write func(http.ResponseWriter) Ending) error {
	rec := &recorder{w: w, x: x}
	return rec.capture(new(http.Request), false, func() Ending { return write(rec) })
}

// capture has serve write the response, and settles the record. It returns a refusal to answer
// with, or ErrCutOff, in place of a response that must not be finished.
func (rec *recorder) capture(r *http.Request, repeatable bool, serve func() Ending) (err error) {
	x, settled := rec.x, false
	defer func() {
		if !settled {
			rec.detach()
			err = x.Crashed(recover())
		}
		switch {
		case err == nil || errors.Is(err, httpcore.ErrCutOff):
		case rec.stream != nil:
			err = httpcore.ErrCutOff
		default:
			restore(rec.w.Header(), x.Outer)
		}
	}()
	ending := serve()
	var trailers []httpcore.Field
	switch rec.detach(); ending {
	case Answered:
		trailers, err = rec.settle(x)
	case Unanswered:
		err = x.SettleUnseen(rec.w.Header())
	case Broken:
		err = x.Run.Crash(errors.New("the response was cut off"))
	case Bypassed:
		_, err = x.Run.Crash(errors.New("the response was written past the guard")), httpcore.ErrCutOff
	}
	if settled = true; repeatable && rec.stream == nil && x.Conflicted() {
		return errAgain
	} else if x.DropBody(); err == nil && ending == Answered {
		rec.finish(x, r, trailers)
	}
	return err
}

func restore(header http.Header, fields []httpcore.Field) {
	clear(header)
	for _, field := range fields {
		header[field.Name] = field.Values
	}
}
