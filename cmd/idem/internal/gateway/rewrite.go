package gateway

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/lock"
)

const (
	attemptHeader = "Idem-Attempt"
	fencingHeader = "Idem-Fencing-Token"
)

// rewriter turns a client's request into the request that is sent to the upstream.
type rewriter struct {
	*config.Config
	basePath, escapedBasePath string
}

func newRewriter(c *config.Config) rewriter {
	return rewriter{c, strings.TrimSuffix(c.Upstream.Path, "/"), strings.TrimSuffix(c.Upstream.EscapedPath(), "/")}
}

// rewrite sets the target of out, and the headers that the gateway adds. The two requests may share one header map.
func (rw rewriter) rewrite(out, in *http.Request) {
	rw.setTarget(out, in)
	rw.setForwarded(out, in)
	if token := lock.Token(in.Context()); token > 0 {
		out.Header[fencingHeader] = []string{strconv.FormatInt(token, 10)}
	}
	if attempt := idem.Attempt(in.Context()); attempt > 0 {
		out.Header[attemptHeader] = []string{strconv.Itoa(attempt)}
	} else if httpsyntax.HasToken(out.Header["Upgrade"], "h2c") {
		// An upgrade to h2c is not forwarded, because later requests on that connection would bypass the guard.
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}
}

// setTarget points out at the upstream. It keeps the client's path and query byte for byte.
func (rw rewriter) setTarget(out, in *http.Request) {
	target := out.URL
	target.Scheme, target.Host, target.User, target.RawQuery = rw.Upstream.Scheme, rw.Upstream.Host, nil, in.URL.RawQuery
	target.Path, target.RawPath = rw.basePath+target.Path, rw.escapedBasePath+httpsyntax.RawPath(in)
	// net/http sends Opaque as it is, without escaping it again. But it takes an Opaque that starts with "//" for a host.
	target.Opaque = ""
	if !strings.HasPrefix(target.RawPath, "//") {
		target.Opaque = target.RawPath
	}
	if !rw.PreserveHost {
		out.Host = ""
	}
}

var forwardedHeaders = [...]string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "Forwarded"}

// setForwarded sets the X-Forwarded-* headers. It keeps the ones that the request came with only if its peer is a
// trusted proxy, because a client could forge them. It also removes any copy of the headers that only the gateway may set.
func (rw rewriter) setForwarded(out, in *http.Request) {
	client, _, _ := net.SplitHostPort(in.RemoteAddr) // on TCP this is always an address and a port
	own := &[...]string{client, in.Host, "http"}
	if in.TLS != nil {
		own[2] = "https"
	}
	values := [len(forwardedHeaders)][]string{own[0:1:1], own[1:2:2], own[2:3:3]}
	trusted := rw.trusts(client)
	for i := 0; trusted && i < len(values); i++ {
		if given := in.Header[forwardedHeaders[i]]; len(given) > 0 && i == 0 {
			own[0] = strings.Join(given, ", ") + ", " + client
		} else if len(given) > 0 {
			values[i] = given
		}
	}
	for name := range out.Header {
		// Many servers read an underscore as a dash, so Idem_Attempt must be removed like Idem-Attempt.
		spelled := name
		if strings.Contains(name, "_") {
			spelled = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
		}
		if spelled == attemptHeader || spelled == fencingHeader || name == "Forwarded" || strings.HasPrefix(spelled, "X-Forwarded-") && (!trusted || spelled != name) {
			delete(out.Header, name)
		}
	}
	for i, name := range forwardedHeaders {
		if values[i] != nil {
			out.Header[name] = values[i]
		}
	}
}

func (rw rewriter) trusts(client string) bool {
	if len(rw.TrustedProxies) == 0 {
		return false
	}
	peer, err := netip.ParseAddr(client)
	return err == nil && slices.ContainsFunc(rw.TrustedProxies, func(network netip.Prefix) bool { return network.Contains(peer.Unmap()) })
}
