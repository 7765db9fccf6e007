package gateway

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/idem/idem/idemhttp"
)

// router matches with a ServeMux, but never lets it answer: its redirects, 404s
// and 405s are for the upstream to give.
type router struct {
	mux      *http.ServeMux
	routed   bool
	fallback *route
	keyed    []*idemhttp.Guard // of the routes that go by a key
}

type route struct {
	http.Handler
	guard       *idemhttp.Guard
	takesTokens bool
}

// match stands in for the response writer while the mux chooses.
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

// add takes the empty pattern for the requests that match no other.
func (rt *router) add(pattern string, r *route) {
	if pattern == "" {
		rt.fallback = r
		return
	}
	rt.routed = true
	rt.mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
		if m, ok := w.(*match); ok {
			m.route = r
		}
	})
}

// find also sets the request's path values.
func (rt *router) find(r *http.Request) *route {
	if !rt.routed {
		return rt.fallback
	}
	m, target := &match{}, r.URL
	r.URL = cleaned(target, false)
	rt.mux.ServeHTTP(m, r)
	// Where the mux would redirect, and where upstreams overlook a trailing slash, the route must still apply.
	if m.route == nil {
		r.URL = cleaned(target, true)
		rt.mux.ServeHTTP(m, r)
	}
	r.URL = target
	return cmp.Or(m.route, rt.fallback)
}

// cleaned lets //payments and /x/../payments meet the route that most upstreams will give them.
func cleaned(target *url.URL, otherSlash bool) *url.URL {
	escaped := target.EscapedPath()
	clean := path.Clean("/" + escaped)
	if strings.HasSuffix(escaped, "/") != otherSlash && clean != "/" {
		clean += "/"
	}
	if clean == escaped {
		return target
	}
	unescaped, _ := url.PathUnescape(clean) // EscapedPath gives only valid escapes
	return &url.URL{Path: unescaped, RawPath: clean}
}
