package idemhttp

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/httpsyntax"
)

// seam is a Guard with the methods that only adapters need. It implements [adapter.Guard].
type seam struct{ guard *Guard }

func (s seam) Pass(ctx context.Context) (context.Context, func()) {
	return s.guard.engine.WithoutRecord(ctx)
}

func (s seam) Open(req adapter.Request) adapter.Exchange {
	x := s.guard.newExchange()
	if !x.protects(req) {
		x.Close()
		return nil
	}
	return x
}

func (s seam) Protect(w http.ResponseWriter, r *http.Request, next adapter.Chain) bool {
	x := s.guard.newHTTPExchange(w, r, next)
	defer x.Close()
	if !x.protects(&x.view) {
		return false
	}
	view := &x.view
	action, err := x.Execute(view)
	switch action {
	case adapter.Replay:
		if x.held != nil {
			limitSlowClient(w, r)
		}
		err = x.Replay(w)
	case adapter.Send:
		view.recorder.finish(x, r)
	case adapter.Pass:
		var inner heldRequest
		defer inner.end(r)
		next.Serve(w, inner.start(r.Context(), r, x.parts.Body))
	}
	switch {
	case err == nil:
	case errors.Is(err, adapter.ErrCutOff) || view.recorder != nil && view.recorder.hasBegunToSend():
		// Some recovery middleware swallows the panic, and would then end the body cleanly.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0)) // not every writer has a deadline
		panic(http.ErrAbortHandler)
	default:
		x.Refuse(w, err)
	}
	return true
}

// newHTTPExchange is newExchange for a request of net/http, which x.view then shows.
func (g *Guard) newHTTPExchange(w http.ResponseWriter, r *http.Request, next adapter.Chain) *exchange {
	x := g.newExchange()
	x.view = httpView{w: w, r: r, next: next, exchange: x}
	return x
}

// Run implements [adapter.Handler].
func (v *httpView) Run(ctx context.Context) idem.Report {
	x := v.exchange
	// These two are never reused, since a handler's goroutine could outlive the request.
	call := &struct {
		held     heldRequest
		recorder recorder
	}{recorder: recorder{w: v.w, x: x}}
	v.recorder = &call.recorder
	x.outer = snapshot(x.outer, v.w.Header())
	report := call.recorder.capture(func() adapter.Ending {
		defer call.held.end(v.r)
		return v.next.Serve(&call.recorder, call.held.start(ctx, v.r, x.parts.Body))
	})
	report.Final = report.Final || !v.next.Repeatable() || call.recorder.hasBegunToSend()
	return report
}

// Discard implements [adapter.Handler].
func (v *httpView) Discard() { v.recorder.discard(v.exchange) }

// handlerChain is the [adapter.Chain] of plain net/http.
type handlerChain struct{ http.Handler }

func (h handlerChain) Serve(w http.ResponseWriter, r *http.Request) adapter.Ending {
	h.ServeHTTP(w, r)
	return adapter.Answered
}

func (handlerChain) Describe(r *http.Request) *http.Request { return r }

func (h handlerChain) Route(r *http.Request) string {
	if mux, isMux := h.Handler.(*http.ServeMux); isMux {
		_, pattern := mux.Handler(r)
		return pattern
	}
	return r.Pattern
}

func (h handlerChain) RouteNamesMethod(r *http.Request) bool {
	return httpsyntax.MethodOf(h.Route(r)) == r.Method
}

func (handlerChain) Repeatable() bool { return true }
