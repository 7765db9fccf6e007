// Package httpsyntax holds the rules of HTTP, and the syntax of sources, that the guard and the gateway share.
package httpsyntax

import (
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// IsSafe reports whether requests with this method are never protected.
func IsSafe(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodConnect:
		return true
	}
	return false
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

// IsHopByHop reports whether a header applies to one connection only, given the lines of the Connection header.
func IsHopByHop(name string, connection []string) bool {
	for _, known := range &hopByHop {
		if IsNamed(name, known) {
			return true
		}
	}
	return len(connection) > 0 && HasToken(connection, name)
}

// DropHopByHop removes the headers that a proxy must not pass on, apart from those to keep.
func DropHopByHop(header http.Header, keep ...string) {
	connection := header["Connection"]
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return IsHopByHop(name, connection) && !slices.Contains(keep, name)
	})
}

// IsNamed reports whether two header names are the same in any letter case.
func IsNamed(name, want string) bool { return len(name) == len(want) && strings.EqualFold(name, want) }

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

// IsLoopback reports whether a host, with or without a port, is this machine alone.
func IsLoopback(address string) bool {
	host := Hostname(address)
	ip := net.ParseIP(host)
	return host == "localhost" || ip != nil && ip.IsLoopback()
}

// Hostname returns an address without its port, in lower case.
func Hostname(address string) string { return strings.ToLower((&url.URL{Host: address}).Hostname()) }

// IsToken reports whether a text can be the name of a header.
func IsToken(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}

// MethodOf returns the method that a ServeMux pattern names, or "" for a pattern that takes every method.
func MethodOf(pattern string) string {
	if end := strings.IndexAny(pattern, " \t"); end >= 0 {
		return pattern[:end]
	}
	return ""
}

// Mismatch is an error about options that are each valid but do not go together.
type Mismatch struct{ Err error }

func (m Mismatch) Error() string { return m.Err.Error() }
