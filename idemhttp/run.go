package idemhttp

import (
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/idem/idem/internal/httpcore"
)

// errAgain says that the handler's transaction lost to another, and its response is void.
var errAgain = errors.New("the transaction is to be run again")

// run calls the handler and settles the record. It returns a refusal to answer
// with, or ErrCutOff, in place of a response that must not be finished.
func (g *Guard) run(x *httpcore.Exchange, w http.ResponseWriter, r *http.Request, next http.Handler) (err error) {
	// These two are never reused, since a handler's goroutine could outlive it.
	call := &struct {
		held     heldRequest
		recorder recorder
	}{recorder: recorder{w: w, x: x}}
	rec := &call.recorder
	x.Outer = httpcore.Snapshot(x.Outer, w.Header())

	settled := false
	defer func() {
		if !settled {
			call.held.end(r)
			rec.detach()
			err = g.crashed(x, recover())
		}
		switch {
		case err == nil:
		case rec.stream != nil:
			err = httpcore.ErrCutOff
		default:
			restore(w.Header(), x.Outer)
		}
	}()
	next.ServeHTTP(rec, call.held.start(x.Run.Context(), r, x.Body()))
	rec.detach()
	call.held.end(r)
	trailers, err := rec.settle(x)
	if settled = true; rec.stream == nil && x.Conflicted() {
		return errAgain
	} else if x.DropBody(); err == nil {
		rec.finish(x, r, trailers)
	}
	return err
}

// crashed gets a nil cause when the handler's goroutine is exiting.
func (g *Guard) crashed(x *httpcore.Exchange, cause any) error {
	if err, ok := cause.(error); ok && errors.Is(err, http.ErrAbortHandler) {
		// A proxy's way to say that its upstream went silent, and may be working still.
		return x.Run.Abandon(errors.New("the response was lost or cut off"))
	}
	g.log.Error("the handler panicked", "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
	return x.Run.Crash(errors.New("the handler panicked"))
}

func restore(header http.Header, fields []httpcore.Field) {
	clear(header)
	for _, field := range fields {
		header[field.Name] = field.Values
	}
}
