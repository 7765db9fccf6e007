package gateway

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/idem/idem"
)

// issueToken binds the token to the default scope, or to that of the route which ?path= names.
func (rt *router) issueToken(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if !query.Has("path") {
		rt.fallback.guard.TokenHandler().ServeHTTP(w, r)
		return
	}
	target, err := url.ParseRequestURI(query.Get("path"))
	if err != nil || !strings.HasPrefix(query.Get("path"), "/") {
		rt.fallback.guard.Refuse(w, r, &idem.Error{Code: idem.ErrTokenInvalid,
			Detail: "No token was issued, since the path parameter is not a path. Name the one that the token is for, as in ?path=/checkout."})
		return
	}
	target.RawQuery = cmp.Or(target.RawQuery, r.URL.RawQuery)
	// The caller's request, as if it went there. A route for another method counts only if it takes tokens.
	var found *route
	var aimed *http.Request
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		probe := r.Clone(r.Context())
		probe.Method, probe.URL, probe.RequestURI = method, target, target.RequestURI()
		if route := rt.find(probe); found == nil || route.takesTokens && !found.takesTokens {
			found, aimed = route, probe
		}
	}
	found.guard.TokenHandler().ServeHTTP(w, aimed)
}
