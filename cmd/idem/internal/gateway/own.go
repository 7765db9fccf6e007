package gateway

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
)

// issueToken binds the token to the default scope, or to that of the route which ?path= names.
func (rt *router) issueToken(w http.ResponseWriter, r *http.Request) {
	found, aimed := rt.aim(r, func(route *route) bool { return route.takesTokens })
	if found == nil {
		rt.fallback.guard.Refuse(w, r, &idem.Error{Code: idem.ErrTokenInvalid,
			Detail: "No token was issued, since the path parameter is not a path. Name the one that the token is for, as in ?path=/checkout."})
		return
	}
	found.guard.TokenHandler().ServeHTTP(w, aimed)
}

// tellState looks in the scope of the route that ?path= names, or else in those of all.
func (rt *router) tellState(w http.ResponseWriter, r *http.Request) {
	key := r.PathValue("key")
	found, aimed := rt.aim(r, func(route *route) bool { return route != rt.fallback && slices.Contains(rt.keyed, route.guard) })
	if found == nil {
		rt.fallback.guard.Refuse(w, r, &idem.Error{Code: idem.ErrKeyInvalid, Detail: "The path parameter is not a path. Name the one that the key was sent to, as in ?path=/payments."})
		return
	}
	aimed.SetPathValue("key", key)
	others := slices.DeleteFunc(slices.Clone(rt.keyed), func(guard *idemhttp.Guard) bool { return guard == found.guard || aimed != r })
	found.guard.StateHandler(others...).ServeHTTP(w, aimed)
}

// aim returns the route that ?path= names, or else the default one, and the caller's request as if it went there.
// A route for another method than POST counts only if it fits. For what is no path it returns nil.
func (rt *router) aim(r *http.Request, fits func(*route) bool) (found *route, aimed *http.Request) {
	query := r.URL.Query()
	if !query.Has("path") {
		return rt.fallback, r
	}
	target, err := url.ParseRequestURI(query.Get("path"))
	if err != nil || !strings.HasPrefix(query.Get("path"), "/") {
		return nil, nil
	}
	target.RawQuery = cmp.Or(target.RawQuery, r.URL.RawQuery)
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		probe := r.Clone(r.Context())
		probe.Method, probe.URL, probe.RequestURI = method, target, target.RequestURI()
		if route := rt.find(probe); found == nil || fits(route) && !fits(found) {
			found, aimed = route, probe
		}
	}
	return found, aimed
}
