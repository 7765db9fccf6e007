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

// issueToken answers POST /_idem/tokens. The token is bound to the scope of
// the route that ?path= names, or without that parameter to the default scope.
func (rt *router) issueToken(w http.ResponseWriter, r *http.Request) {
	found, routed := rt.routeForPath(r, func(route *route) bool { return route.takesTokens })
	if found == nil {
		rt.fallback.guard.Refuse(w, r, &idem.Error{Code: idem.ErrTokenInvalid,
			Detail: "No token was issued, since the path parameter is not a path. Name the one that the token is for, as in ?path=/checkout."})
		return
	}
	found.guard.TokenHandler().ServeHTTP(w, routed)
}

// showKeyState answers GET /_idem/keys/KEY. It looks for the key in the scope of the route
// that ?path= names, or without that parameter in the scopes of all routes that take keys.
func (rt *router) showKeyState(w http.ResponseWriter, r *http.Request) {
	key := r.PathValue("key")
	found, routed := rt.routeForPath(r, func(route *route) bool { return route != rt.fallback && slices.Contains(rt.keyed, route.guard) })
	if found == nil {
		rt.fallback.guard.Refuse(w, r, &idem.Error{Code: idem.ErrKeyInvalid, Detail: "The path parameter is not a path. Name the one that the key was sent to, as in ?path=/payments."})
		return
	}
	routed.SetPathValue("key", key)
	others := slices.DeleteFunc(slices.Clone(rt.keyed), func(guard *idemhttp.Guard) bool { return guard == found.guard || routed != r })
	found.guard.StateHandler(others...).ServeHTTP(w, routed)
}

// routeForPath returns the route that ?path= names, and a copy of r as if it had been sent to that path. Without the
// parameter it returns the default route and r itself. If the parameter is not a path, it returns nil.
//
// One path can have a route for each method. The route for POST is chosen, unless fits rejects it and accepts another.
func (rt *router) routeForPath(r *http.Request, fits func(*route) bool) (found *route, routed *http.Request) {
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
			found, routed = route, probe
		}
	}
	return found, routed
}
