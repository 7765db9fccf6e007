package idemhttp

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/idem/idem/idemhttp/adapter"
)

// adapterGuard is a Guard with the methods that only adapters need. It implements [adapter.Guard].
type adapterGuard struct{ guard *Guard }

func (s adapterGuard) Pass(ctx context.Context) (context.Context, func()) {
	return s.guard.engine.WithoutRecord(ctx)
}

func (s adapterGuard) Open(req adapter.Request) adapter.Exchange {
	x := s.guard.newExchange()
	if !x.protects(req) {
		x.Close()
		return nil
	}
	return x
}

func (s adapterGuard) Protect(w http.ResponseWriter, r *http.Request, next adapter.Chain) bool {
	x := s.guard.newHTTPExchange(w, r, next)
	defer x.Close()
	if !x.protects(&x.view) {
		return false
	}
	view := &x.view
	action, err := x.Execute(view)
	switch action {
	case adapter.Replay:
		if x.large != nil {
			limitSlowClient(w, r)
		}
		err = x.Replay(w)
	case adapter.Send:
		view.recorder.finish(x, r)
	case adapter.Pass:
		var inner handlerRequest
		defer inner.end(r)
		next.Serve(w, inner.start(r.Context(), r, x.parts.Body))
	}
	switch {
	case err == nil:
	case errors.Is(err, adapter.ErrCutOff) || view.recorder != nil && view.recorder.hasBegunToSend():
		// Some recovery middleware swallows the panic and ends the body cleanly. The expired deadline breaks the connection even then.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0)) // not every writer has a deadline
		panic(http.ErrAbortHandler)
	default:
		x.Refuse(w, err)
	}
	return true
}
