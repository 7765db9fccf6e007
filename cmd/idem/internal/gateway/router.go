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
	fallback  *route
	keyed     []*idemhttp.Guard // the guards of the routes with the key strategy
}

type route struct {
	http.Handler
	guard       *idemhttp.Guard
	takesTokens bool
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
	rt.hasRoutes = true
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
	m, target := &match{}, r.URL
	r.URL = cleanURL(target, false)
	rt.mux.ServeHTTP(m, r)
	// Many upstreams treat /payments and /payments/ alike. So if no route matches, the path is tried with its trailing slash added or removed.
	if m.route == nil {
		r.URL = cleanURL(target, true)
		rt.mux.ServeHTTP(m, r)
	}
	r.URL = target
	return cmp.Or(m.route, rt.fallback)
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
