// Package idemecho is the middleware of package idemhttp for Echo v5, with all its strategies and locks.
//
// An error that the handler of a protected request returns goes to Echo's HTTPErrorHandler at once, so
// that its response is stored. Outer middleware sees that response, and no error.
package idemecho

import (
	"context"
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemhttp/adapter"
)

// Middleware guards the handlers that follow it.
func Middleware(guard *idemhttp.Guard) echo.MiddlewareFunc {
	adapted := guard.ForAdapter()
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			w, r := c.Response(), c.Request()
			if adapter.IsSafe(r.Method) {
				return next(c)
			}
			protected := adapted.Protect(w, r, &chain{c, next})
			if protected {
				return nil
			}
			ctx, end := adapted.Pass(r.Context())
			if end != nil {
				defer end()
				c.SetRequest(r.WithContext(ctx))
			}
			if response, err := echo.UnwrapResponse(w); err == nil && adapter.DropsRelease(r.Context()) {
				dropRelease := func() { delete(w.Header(), idemhttp.ReleaseHeader) }
				response.Before(dropRelease)
				defer dropRelease()
			}
			return next(c)
		}
	}
}

// chain is the rest of a request's handlers.
type chain struct {
	c    *echo.Context
	next echo.HandlerFunc
}

func (ch *chain) Serve(w http.ResponseWriter, r *http.Request) adapter.Ending {
	c := ch.c
	defer c.SetResponse(c.Response())
	defer c.SetRequest(c.Request())
	// The handlers get a Response of their own, because Echo asks the innermost Response whether it is committed.
	inner := echo.NewResponse(w, c.Logger())
	inner.Status = http.StatusOK
	c.SetResponse(inner)
	c.SetRequest(r)
	err := ch.next(c)
	if err == nil {
		return adapter.Answered
	}
	broken := inner.Committed && adapter.MayBeBroken(inner.Status)
	c.Echo().HTTPErrorHandler(c, err)
	if broken {
		return adapter.Broken
	}
	return adapter.Answered
}

func (ch *chain) Describe(*http.Request) *http.Request { return Request(ch.c) }

func (ch *chain) Route(*http.Request) string { return ch.c.Path() }

func (ch *chain) RouteNamesMethod(r *http.Request) bool { return ch.c.RouteInfo().Method == r.Method }

func (*chain) Repeatable() bool { return true }

type contextKey struct{}

// Request returns c's request as the guard's functions see it. Pass it to [idemhttp.Guard.IssueToken], for example.
func Request(c *echo.Context) *http.Request {
	r := c.Request().WithContext(context.WithValue(c.Request().Context(), contextKey{}, c))
	for _, param := range c.PathValues() {
		r.SetPathValue(param.Name, adapter.PathValue(param.Value, r.URL.Path))
	}
	return r
}

// FromContext turns a function of Echo's context into an idemhttp.Options.Scope or Lock.Name.
// For a request that has not come through this package the function returns "", which the guard refuses.
func FromContext(read func(*echo.Context) string) func(*http.Request) string {
	return adapter.FromContext(contextKey{}, read)
}

// TokenHandler answers each request with a new form token, as [idemhttp.Guard.TokenHandler] does.
func TokenHandler(guard *idemhttp.Guard) echo.HandlerFunc {
	handler := guard.TokenHandler()
	return func(c *echo.Context) error {
		handler.ServeHTTP(c.Response(), Request(c))
		return nil
	}
}
