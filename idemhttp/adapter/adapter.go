// Package adapter is for connecting the guard of package idemhttp to a web framework. A program that only uses a
// guard does not need it. Packages idemgin, idemecho and idemfiber are built on it, and on nothing that is not public.
//
// For a framework on net/http's types, implement [Chain] and call [Guard.Protect]. For a server
// with types of its own, implement [Request] and [Handler], and call [Guard.Open].
// Package guardtest checks an adapter against the behaviour that all adapters share.
package adapter

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/httpsyntax"
)

// Guard is an idemhttp.Guard as an adapter sees it. The method ForAdapter returns it.
type Guard interface {
	// Protect answers a request that the guard protects. It calls next if the handlers are to run, and otherwise
	// writes a replay or a refusal. For a request that is not protected it does nothing, and reports false.
	Protect(w http.ResponseWriter, r *http.Request, next Chain) bool
	// Pass is for a request that is neither safe nor protected. Unless end is nil, the adapter gives the returned
	// context to the handlers, and calls end when they have returned. See [idem.Engine.WithoutRecord].
	Pass(ctx context.Context) (_ context.Context, end func())
	// Open starts an exchange for a request that the guard protects. For any other request it returns nil.
	Open(req Request) Exchange
}

// Chain is what comes after the guard in a framework that is built on net/http.
type Chain interface {
	// Serve runs the handlers with this writer and this request, in place of the framework's own.
	Serve(w http.ResponseWriter, r *http.Request) Ending
	// Describe returns the request as the user's functions are to see it, with the router's parameters as its path values.
	Describe(r *http.Request) *http.Request
	// Route returns the pattern that the router has matched, or "" if that is not known.
	Route(r *http.Request) string
	// RouteNamesMethod reports whether that route was registered for the request's method, and not for every method.
	RouteNamesMethod(r *http.Request) bool
	// Repeatable reports whether Serve can be called again, as it is when a transaction has lost a conflict.
	Repeatable() bool
}

// Ending is how the handlers have left their response.
type Ending int

const (
	// Answered says that the response is complete.
	Answered Ending = iota
	// Unanswered says that the handlers ended in an error, which outer middleware is going to answer.
	Unanswered
	// Broken says that the body failed half way.
	Broken
	// Bypassed says that the handlers wrote to the connection without going through the guard's writer.
	Bypassed
)

// IsSafe reports whether requests with this method are never protected, so that an adapter can pass them at once.
func IsSafe(method string) bool { return httpsyntax.IsSafe(method) }

// MayBeBroken reports whether a response with this status is a success that has a body.
// If the handler returns an error after it has begun such a response, the ending is [Broken].
func MayBeBroken(status int) bool { return status/100 == 2 && httpsyntax.BodyAllowed(status) }

// DropsRelease reports whether the adapter must remove idemhttp.ReleaseHeader from the response to a request that is
// not protected. No client may see that header. It stays only if there is an outer guard, which reads and removes it.
func DropsRelease(ctx context.Context) bool { return idem.Attempt(ctx) == 0 }

// PathValue decodes a router's parameter, unless it is already a part of the decoded path.
func PathValue(value, decodedPath string) string {
	if decoded, err := url.PathUnescape(value); err == nil && !strings.Contains(decodedPath, value) {
		return decoded
	}
	return value
}

// FromContext turns a function of a framework's context into a function of the request, as idemhttp.Options
// takes them. [Chain.Describe] must have put the framework's context into the request's context under key.
func FromContext[K comparable, C any](key K, read func(C) string) func(*http.Request) string {
	return func(r *http.Request) string {
		if c, found := r.Context().Value(key).(C); found {
			return read(c)
		}
		return ""
	}
}
