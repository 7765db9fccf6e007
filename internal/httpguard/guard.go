// Package httpguard carries out what package httpcore decides, on net/http's types. It is
// behind package idemhttp, and behind the adapters of the frameworks.
package httpguard

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/httpcore"
)

// Guard is a core with the user's functions, which package idemhttp documents.
type Guard struct {
	Core            *httpcore.Core
	Scope, LockName func(*http.Request) string
	Verify          func(*http.Request, []byte) error
	Render          func(http.ResponseWriter, *http.Request, httpcore.Refusal)
}

// Chain is what comes after the guard.
type Chain interface {
	Serve(w http.ResponseWriter, r *http.Request) Ending
	// Describe returns r as the user's functions and the path: sources are to see it.
	Describe(r *http.Request) *http.Request
	// Route is that of [httpcore.Request].
	Route(r *http.Request) string
	// RouteNamesMethod is that of [httpcore.Request].
	RouteNamesMethod(r *http.Request) bool
	// Repeatable says that Serve can be called again.
	Repeatable() bool
}

// Ending is how the handlers have left their response.
type Ending int

const (
	// Answered is a whole response.
	Answered Ending = iota
	// Unanswered is an error, which middleware further out is to answer.
	Unanswered
	// Broken is a body that failed half way.
	Broken
	// Bypassed is a response that was written past the guard.
	Bypassed
)

// MayBeBroken reports whether a response with this status is a success that has a body, which an error can cut short.
func MayBeBroken(status int) bool { return status/100 == 2 && httpcore.BodyAllowed(status) }

// Handler is the Chain of plain net/http.
type Handler struct{ http.Handler }

// Serve implements [Chain].
func (h Handler) Serve(w http.ResponseWriter, r *http.Request) Ending {
	h.ServeHTTP(w, r)
	return Answered
}

// Describe implements [Chain].
func (Handler) Describe(r *http.Request) *http.Request { return r }

// Route implements [Chain].
func (h Handler) Route(r *http.Request) string {
	if mux, isMux := h.Handler.(*http.ServeMux); isMux {
		_, pattern := mux.Handler(r)
		return pattern
	}
	return r.Pattern
}

// RouteNamesMethod implements [Chain].
func (h Handler) RouteNamesMethod(r *http.Request) bool {
	return httpcore.MethodOf(h.Route(r)) == r.Method
}

// Repeatable implements [Chain].
func (Handler) Repeatable() bool { return true }

// scratch is what one request needs and its handler never sees, so it can be reused.
type scratch struct {
	view     view
	exchange httpcore.Exchange
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (g *Guard) borrow(w http.ResponseWriter, r *http.Request, next Chain) *scratch {
	s, _ := scratches.Get().(*scratch)
	s.view = view{w: w, r: r, guard: g, next: next}
	return s
}

func (s *scratch) release() {
	s.view = view{}
	scratches.Put(s)
}

// Protect reports false, and has done nothing, for a request that is not protected.
func (g *Guard) Protect(w http.ResponseWriter, r *http.Request, next Chain) bool {
	s := g.borrow(w, r, next)
	defer s.release()
	x := &s.exchange
	if !x.Protects(g.Core, &s.view) {
		return false
	}
	defer x.Close()
	action, err := x.Begin()
	for action == httpcore.Run {
		if err = run(x, w, r, next); !errors.Is(err, errAgain) {
			break
		}
		action, err = x.Again()
	}
	switch action {
	case httpcore.Replay:
		if x.LargeReplay() {
			limitSlowClient(w, r)
		}
		err = x.Replay(w)
	case httpcore.Pass:
		var inner heldRequest
		defer inner.end(r)
		next.Serve(w, inner.start(r.Context(), r, x.Body()))
	case httpcore.Run, httpcore.Refuse:
	}
	switch {
	case err == nil:
	case errors.Is(err, httpcore.ErrCutOff):
		// Some recovery middleware swallows the panic, and would end the body cleanly.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0)) // not every writer has one
		panic(http.ErrAbortHandler)
	default:
		g.Refuse(w, s.view.described(), x.Refusal(err))
	}
	return true
}

// DropsRelease reports whether the release header is to be kept from the client of a request that is
// not protected. A guard further out may be waiting for it.
func DropsRelease(ctx context.Context) bool { return idem.Attempt(ctx) == 0 }

// Refuse writes a refusal.
func (g *Guard) Refuse(w http.ResponseWriter, r *http.Request, refusal httpcore.Refusal) {
	refusal.SetHeaders(w.Header())
	if g.Render != nil {
		g.Render(w, r, refusal)
		return
	}
	refusal.Write(w, r.Header["Accept"])
}

// IssueToken takes the core as it would be with the token strategy, and a w that may be nil.
func (g *Guard) IssueToken(issuer *httpcore.Core, w http.ResponseWriter, r *http.Request) (string, time.Time, error) {
	s := g.borrow(w, r, Handler{})
	defer s.release()
	defer s.exchange.Close()
	return s.exchange.IssueToken(issuer, &s.view)
}

// KeyState is that of the core.
func (g *Guard) KeyState(r *http.Request, key string) (idem.State, error) {
	s := g.borrow(nil, r, Handler{})
	defer s.release()
	defer s.exchange.Close()
	return s.exchange.KeyState(g.Core, &s.view, key)
}

// FromContext calls read with the framework's context, which its adapter has put under key.
func FromContext[K comparable, C any](key K, read func(C) string) func(*http.Request) string {
	return func(r *http.Request) string {
		if c, found := r.Context().Value(key).(C); found {
			return read(c)
		}
		return ""
	}
}
