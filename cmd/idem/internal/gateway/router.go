package gateway

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/idem/idem/idemhttp"
)

// router finds the route of a request. It matches with a ServeMux, but never lets
// the ServeMux answer the client, because redirects, 404s and 405s must come from the upstream.
type router struct {
	mux       *http.ServeMux
	hasRoutes bool
	literals  spellings
	fallback  *route
	keyed     []*idemhttp.Guard // the guards of the routes with the key strategy
}

type route struct {
	http.Handler
	guard       *idemhttp.Guard
	takesTokens bool
	slashes     int  // in its pattern
	isOff       bool // the strategy is off
}

// match is the response writer that the mux is given. It notes the route that the mux chooses, and discards any response.
type match struct {
	route  *route
	header http.Header
}

func (m *match) Header() http.Header {
	if m.header == nil {
		m.header = http.Header{}
	}
	return m.header
}
func (*match) WriteHeader(int)                {}
func (*match) Write(part []byte) (int, error) { return len(part), nil }

// add registers a route. The route with the empty pattern gets the requests that match no other.
func (rt *router) add(pattern string, r *route) {
	if pattern == "" {
		rt.fallback = r
		return
	}
	rt.hasRoutes, r.slashes = true, strings.Count(pattern, "/")
	rt.literals.add(pattern)
	rt.mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
		if m, ok := w.(*match); ok {
			m.route = r
		}
	})
}

// find returns the route of a request, and sets the request's path values.
func (rt *router) find(r *http.Request) *route {
	if !rt.hasRoutes {
		return rt.fallback
	}
	// Express, ASP.NET and others serve /Hooks/Stripe as /hooks/stripe, so that spelling must not get past the route's signature check.
	found := rt.matchEitherSlash(r, r.URL)
	if respelled := rt.literals.respell(r.URL); respelled != nil {
		meant := rt.matchEitherSlash(r, respelled)
		if meant.replaces(found) {
			return meant
		}
		rt.matchEitherSlash(r, r.URL) // sets the path values again, as they were sent
	}
	return cmp.Or(found, rt.fallback)
}

// replaces reports whether this route, which another spelling of a path has, applies in place of the route
// that was found for the path as it was sent. Another spelling never switches protection off.
func (r *route) replaces(found *route) bool { return r != nil && r != found && !r.isOff }

// matchEitherSlash is match for the many upstreams that treat /payments and /payments/ alike. The trailing
// slash counts if a route has the path as it is, but not if a route only covers the path from further up.
func (rt *router) matchEitherSlash(r *http.Request, target *url.URL) *route {
	clean := cleanURL(target, false)
	found := rt.match(r, clean)
	if found == nil {
		return rt.match(r, cleanURL(target, true))
	}
	if strings.HasSuffix(clean.Path, "/") && found.slashes < strings.Count(clean.Path, "/") {
		meant := rt.match(r, cleanURL(target, true))
		if meant.replaces(found) {
			return meant
		}
		rt.match(r, clean) // sets the path values again
	}
	return found
}

// match returns the route that the request would have with this URL, or nil, and sets the request's path values.
func (rt *router) match(r *http.Request, target *url.URL) *route {
	m, own := &match{}, r.URL
	r.URL = target
	rt.mux.ServeHTTP(m, r)
	r.URL = own
	return m.route
}

// cleanURL returns the URL to match, without repeated slashes and dot segments. Most upstreams serve //payments and
// /x/../payments as /payments, so those must get its route. With toggleSlash it also adds or removes the trailing slash.
func cleanURL(target *url.URL, toggleSlash bool) *url.URL {
	escaped := target.EscapedPath()
	clean := path.Clean("/" + escaped)
	if strings.HasSuffix(escaped, "/") != toggleSlash && clean != "/" {
		clean += "/"
	}
	if clean == escaped {
		return target
	}
	unescaped, _ := url.PathUnescape(clean) // EscapedPath gives only valid escapes
	return &url.URL{Path: unescaped, RawPath: clean}
}
