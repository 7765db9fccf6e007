package gateway

import (
	"net/http"
	"net/url"
	"path"
	"strings"
)

// router matches with a ServeMux, but never lets it answer: its redirects, 404s
// and 405s are for the upstream to give.
type router struct {
	mux      *http.ServeMux
	routed   bool
	fallback http.Handler
}

// match stands in for the response writer while the mux chooses.
type match struct {
	handler http.Handler
	header  http.Header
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
func (rt *router) add(pattern string, handler http.Handler) {
	if pattern == "" {
		rt.fallback = handler
		return
	}
	rt.routed = true
	rt.mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
		if m, ok := w.(*match); ok {
			m.handler = handler
		}
	})
}

func (rt *router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !rt.routed {
		rt.fallback.ServeHTTP(w, r)
		return
	}
	m, target := &match{}, r.URL
	r.URL = cleaned(target, false)
	rt.mux.ServeHTTP(m, r) // also sets the request's path values
	// Where the mux would redirect, and where upstreams overlook a trailing slash, the route must still apply.
	if m.handler == nil {
		r.URL = cleaned(target, true)
		rt.mux.ServeHTTP(m, r)
	}
	if r.URL = target; m.handler == nil {
		m.handler = rt.fallback
	}
	m.handler.ServeHTTP(w, r)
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
