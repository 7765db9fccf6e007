package gateway

import (
	"net/http"
	"net/http/httputil"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/config"
	"github.com/idem/idem/internal/httpcore"
)

const attemptHeader = "Idem-Attempt"

// rewriter turns a client's request into the upstream's.
type rewriter struct {
	*config.Config
	basePath, escapedBasePath string
}

func newRewriter(c *config.Config) rewriter {
	return rewriter{c, strings.TrimSuffix(c.Upstream.Path, "/"), strings.TrimSuffix(c.Upstream.EscapedPath(), "/")}
}

func (rw rewriter) rewrite(r *httputil.ProxyRequest) {
	rw.setTarget(r)
	rw.setForwarded(r)
	header := r.Out.Header
	attempt := idem.Attempt(r.In.Context())
	if attempt > 0 {
		header[attemptHeader] = []string{strconv.Itoa(attempt)}
		delete(header, "Expect") // the body is here already
	}
	// A connection that had switched to h2c would carry requests past the guard.
	if upgrade := header["Upgrade"]; upgrade != nil && (attempt > 0 || httpcore.HasToken(upgrade, "h2c")) {
		delete(header, "Upgrade")
		delete(header, "Connection")
	}
}

// setTarget keeps the path and the query byte for byte.
func (rw rewriter) setTarget(r *httputil.ProxyRequest) {
	out := r.Out.URL
	path := httpcore.RawPath(r.In)
	out.Scheme, out.Host, out.User, out.RawQuery = rw.Upstream.Scheme, rw.Upstream.Host, nil, r.In.URL.RawQuery
	out.Path, out.RawPath = rw.basePath+out.Path, rw.escapedBasePath+path
	if out.Opaque = ""; !strings.HasPrefix(out.RawPath, "//") { // which Opaque would take for a host
		out.Opaque = out.RawPath
	}
	if !rw.PreserveHost {
		r.Out.Host = ""
	}
}

// setForwarded believes only trusted proxies about who the client is.
func (rw rewriter) setForwarded(r *httputil.ProxyRequest) {
	trusted := rw.trusts(r.In.RemoteAddr)
	for name := range r.Out.Header {
		// Many servers read an underscore as a dash.
		spelled := name
		if strings.Contains(name, "_") {
			spelled = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
		}
		if spelled == attemptHeader || strings.HasPrefix(spelled, "X-Forwarded-") && (!trusted || spelled != name) {
			delete(r.Out.Header, name)
		}
	}
	keep := func(name string) {
		if values := r.In.Header[name]; trusted && len(values) > 0 {
			r.Out.Header[name] = values
		}
	}
	keep("X-Forwarded-For")
	r.SetXForwarded()
	keep("X-Forwarded-Host")
	keep("X-Forwarded-Proto")
	keep("Forwarded")
}

func (rw rewriter) trusts(remoteAddress string) bool {
	if len(rw.TrustedProxies) == 0 {
		return false
	}
	peer, err := netip.ParseAddrPort(remoteAddress)
	return err == nil && slices.ContainsFunc(rw.TrustedProxies, func(network netip.Prefix) bool { return network.Contains(peer.Addr().Unmap()) })
}
