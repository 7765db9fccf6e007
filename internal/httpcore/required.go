package httpcore

import (
	"net/http"
	"strings"
)

// mustHaveKey reports whether a request that is not safe is refused without a key. Many clients send a key
// only with POST and PATCH, since HTTP calls PUT and DELETE idempotent. So those need one only where a route names them.
func (c *Core) mustHaveKey(req Request) bool {
	if !c.options.Required {
		return false
	}
	method := req.Method()
	return method == http.MethodPost || method == http.MethodPatch || MethodOf(c.options.Route) == method || req.RouteNamesMethod()
}

// MethodOf returns the method that a ServeMux pattern names, or "" for a pattern that takes every method.
func MethodOf(pattern string) string {
	if end := strings.IndexAny(pattern, " \t"); end >= 0 {
		return pattern[:end]
	}
	return ""
}
