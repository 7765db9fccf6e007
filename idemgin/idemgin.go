// Package idemgin is the middleware of package idemhttp for Gin, with all its strategies and locks.
//
// Middleware that renders c.Errors must come after this one. The handler's context is c.Request.Context().
package idemgin

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemhttp/adapter"
)

// Middleware guards the handlers that follow it.
func Middleware(guard *idemhttp.Guard) gin.HandlerFunc {
	adapted := guard.ForAdapter()
	return func(c *gin.Context) {
		if adapter.IsSafe(c.Request.Method) {
			return
		}
		if cached, found := c.Get(gin.BodyBytesKey); found { // ShouldBindBodyWith has consumed the body
			body, _ := cached.([]byte)
			c.Request.Body = io.NopCloser(bytes.NewReader(body))
		}
		next := &chain{c: c, outer: outerWriter{c.Writer}}
		protected := adapted.Protect(&next.outer, c.Request, next)
		if protected {
			c.Abort()
			if next.inner.Written() {
				c.Writer.WriteHeaderNow()
			}
			return
		}
		ctx, end := adapted.Pass(c.Request.Context())
		if end != nil {
			defer end()
			c.Request = c.Request.WithContext(ctx)
		}
		if adapter.DropsRelease(ctx) {
			passing := &passingWriter{next.outer}
			c.Writer = passing
			defer passing.dropRelease()
		}
		c.Next()
	}
}

// chain is the rest of a request's handlers.
type chain struct {
	c     *gin.Context
	outer outerWriter
	inner innerWriter
}

func (ch *chain) Serve(w http.ResponseWriter, r *http.Request) adapter.Ending {
	c, request, inner, writtenBefore := ch.c, ch.c.Request, &ch.inner, ch.outer.Written()
	defer func() { c.Writer, c.Request = ch.outer.ResponseWriter, request }()
	*inner = innerWriter{w: w, c: c, ctx: r.Context(), status: ch.outer.Status(), errors: len(c.Errors)}
	c.Writer, c.Request = inner, r
	c.Next()
	failed := len(c.Errors) > inner.errors
	switch {
	case !inner.written && !writtenBefore && ch.outer.Written(): // Engine.HandleContext, for one, writes to the outer writer
		return adapter.Bypassed
	case inner.written && failed && c.IsAborted() && adapter.MayBeBroken(inner.status) && inner.Header().Get("Content-Type") != ginJSON:
		return adapter.Broken // this is how Gin leaves a render that has failed
	case inner.written:
	case failed && inner.noted && inner.status < http.StatusBadRequest && !c.IsAborted(): // the handler recorded an error, but chose a successful status
		inner.WriteHeaderNow()
	case failed:
		// If no middleware answers the error, the response must still not look like a success.
		ch.outer.WriteHeader(inner.status)
		if inner.status < http.StatusBadRequest {
			ch.outer.WriteHeader(http.StatusInternalServerError)
		}
		return adapter.Unanswered
	case inner.noted || inner.status != http.StatusOK:
		w.WriteHeader(inner.status)
	}
	return adapter.Answered
}

// ginJSON is the Content-Type that c.JSON sets. c.JSON writes its whole body or none of it, so its response is never broken.
const ginJSON = "application/json; charset=utf-8"

func (ch *chain) Describe(*http.Request) *http.Request { return Request(ch.c) }

func (ch *chain) Route(*http.Request) string { return ch.c.FullPath() }

// RouteNamesMethod is true for every matched route, since Gin registers each route for one method.
func (ch *chain) RouteNamesMethod(r *http.Request) bool { return ch.Route(r) != "" }

// Repeatable is false, since Gin goes through its handlers only once.
func (*chain) Repeatable() bool { return false }

type contextKey struct{}

// Request returns c's request as the guard's functions see it. Pass it to [idemhttp.Guard.IssueToken], for example.
func Request(c *gin.Context) *http.Request {
	r := c.Request.WithContext(context.WithValue(c.Request.Context(), contextKey{}, c))
	for _, param := range c.Params {
		r.SetPathValue(param.Key, param.Value)
	}
	return r
}

// FromContext turns a function of Gin's context into an idemhttp.Options.Scope or Lock.Name.
// For a request that has not come through this package the function returns "", which the guard refuses.
func FromContext(read func(*gin.Context) string) func(*http.Request) string {
	return adapter.FromContext(contextKey{}, read)
}

// TokenHandler answers each request with a new form token, as [idemhttp.Guard.TokenHandler] does.
func TokenHandler(guard *idemhttp.Guard) gin.HandlerFunc {
	handler := guard.TokenHandler()
	return func(c *gin.Context) { handler.ServeHTTP(c.Writer, Request(c)) }
}
