package httpcore

import (
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// IsSafe reports whether requests with this method always pass.
func IsSafe(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodConnect:
		return true
	}
	return false
}

// isUpgrade reports whether a request asks to leave HTTP. An offer of h2c does
// not: some clients, Java's among them, add it to ordinary requests.
func isUpgrade(req Request) bool {
	protocols := req.Header("Upgrade")
	return first(protocols) != "" && !HasToken(protocols, "h2c") && HasToken(req.Header("Connection"), "upgrade")
}

// HasToken reports whether a comma-separated header holds token, in any case.
func HasToken(lines []string, token string) bool {
	for _, line := range lines {
		for item := range strings.SplitSeq(line, ",") {
			if strings.EqualFold(strings.TrimSpace(item), token) {
				return true
			}
		}
	}
	return false
}

var hopByHop = [...]string{
	"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// isHopByHop reports whether a header speaks of one connection only, given the lines of Connection.
func isHopByHop(name string, connection []string) bool {
	for _, known := range &hopByHop {
		if isNamed(name, known) {
			return true
		}
	}
	return len(connection) > 0 && HasToken(connection, name)
}

// DropHopByHop removes the headers that a proxy must not pass on, apart from those to keep.
func DropHopByHop(header http.Header, keep ...string) {
	connection := header["Connection"]
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return isHopByHop(name, connection) && !slices.Contains(keep, name)
	})
}

func isNamed(name, want string) bool { return len(name) == len(want) && strings.EqualFold(name, want) }

// BodyAllowed reports whether a response with this status can have a body.
func BodyAllowed(status int) bool {
	return status != http.StatusNoContent && status != http.StatusNotModified
}

// IsEventStream reports whether a Content-Type is that of server-sent events.
func IsEventStream(contentType string) bool {
	const eventStream = "text/event-stream"
	return len(contentType) >= len(eventStream) && strings.EqualFold(contentType[:len(eventStream)], eventStream)
}

// RawPath returns the path as the client sent it. URL.Path is not that: behind
// http.StripPrefix it is the same for /v1/pay and /v2/pay.
func RawPath(r *http.Request) string {
	if path, _, _ := strings.Cut(r.RequestURI, "?"); strings.HasPrefix(path, "/") {
		return path
	}
	return r.URL.EscapedPath()
}

// PathValue decodes a router's parameter, unless it is a part of the decoded path already.
func PathValue(value, decodedPath string) string {
	if decoded, err := url.PathUnescape(value); err == nil && !strings.Contains(decodedPath, value) {
		return decoded
	}
	return value
}

// IsLoopback reports whether a host, with or without a port, is this machine alone.
func IsLoopback(address string) bool {
	host := Hostname(address)
	ip := net.ParseIP(host)
	return host == "localhost" || ip != nil && ip.IsLoopback()
}

// Hostname returns an address without its port, in lower case.
func Hostname(address string) string { return strings.ToLower((&url.URL{Host: address}).Hostname()) }
