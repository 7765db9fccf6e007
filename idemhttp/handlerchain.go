package idemhttp

import (
	"net/http"

	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/httpsyntax"
)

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
