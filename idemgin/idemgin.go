// Package idemgin is the middleware of package idemhttp for Gin, with all its strategies and locks.
//
// Middleware that renders c.Errors must come after it. The handler's run context is c.Request.Context().
package idemgin

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/httpcore"
	"github.com/idem/idem/internal/httpguard"
)

// Middleware guards the handlers that follow it.
func Middleware(guard *idemhttp.Guard) gin.HandlerFunc {
	adapted := guard.ForAdapter()
	return func(c *gin.Context) {
		if httpcore.IsSafe(c.Request.Method) {
			return
		}
		if cached, found := c.Get(gin.BodyBytesKey); found { // ShouldBindBodyWith has consumed the body
			body, _ := cached.([]byte)
			c.Request.Body = io.NopCloser(bytes.NewReader(body))
		}
		next := &chain{c: c, outer: outerWriter{c.Writer}}
		if adapted.Protect(&next.outer, c.Request, next) {
			if c.Abort(); next.inner.Written() {
				c.Writer.WriteHeaderNow()
			}
		} else if httpguard.DropsRelease(c.Request.Context()) {
			passing := &passingWriter{next.outer}
			c.Writer = passing
			c.Next()
			passing.dropRelease()
		}
	}
}

// chain is the rest of a request's handlers.
type chain struct {
	c     *gin.Context
	outer outerWriter
	inner innerWriter
}

func (ch *chain) Serve(w http.ResponseWriter, r *http.Request) (answered bool) {
	c, request, errors := ch.c, ch.c.Request, len(ch.c.Errors)
	defer func() { c.Writer, c.Request = ch.outer.ResponseWriter, request }()
	ch.inner = innerWriter{w: w, ctx: r.Context(), status: ch.outer.Status()}
	c.Writer, c.Request = &ch.inner, r
	c.Next()
	switch inner := &ch.inner; {
	case inner.Written():
	case len(c.Errors) > errors:
		ch.outer.WriteHeader(inner.status)
		return false
	case inner.noted || inner.status != http.StatusOK:
		w.WriteHeader(inner.status)
	}
	return true
}

func (ch *chain) Describe(*http.Request) *http.Request { return Request(ch.c) }

// Repeatable is false, since Gin goes through its handlers only once.
func (*chain) Repeatable() bool { return false }

type contextKey struct{}

// Request returns c's request as the guard's functions see it, as for [idemhttp.Guard.IssueToken].
func Request(c *gin.Context) *http.Request {
	r := c.Request.WithContext(context.WithValue(c.Request.Context(), contextKey{}, c))
	for _, param := range c.Params {
		r.SetPathValue(param.Key, param.Value)
	}
	return r
}

// FromContext turns a function of Gin's context into an idemhttp.Options.Scope or Lock.Name.
// For a request that has not come through this package it gives nothing, which the guard refuses.
func FromContext(read func(*gin.Context) string) func(*http.Request) string {
	return httpguard.FromContext(contextKey{}, read)
}

// TokenHandler is [idemhttp.Guard.TokenHandler].
func TokenHandler(guard *idemhttp.Guard) gin.HandlerFunc {
	handler := guard.TokenHandler()
	return func(c *gin.Context) { handler.ServeHTTP(c.Writer, Request(c)) }
}
