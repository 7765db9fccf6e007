package idemhttp

import (
	"net/http"

	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/keysyntax"
)

// parseKey reads the lines of the key header.
func (g *Guard) parseKey(lines []string) (string, error) {
	if len(lines) == 0 {
		return "", keysyntax.Missing("an " + g.options.KeyHeader + " header")
	}
	key, err := keysyntax.Parse(lines)
	if err != nil {
		return "", keysyntax.Invalid(g.options.KeyHeader+" header", err)
	}
	return key, nil
}

// mayGoWithoutKey reports whether a request has no key and needs none. A request that has a key is
// protected even if it asks for an upgrade, because the handler is free to ignore that.
func (x *exchange) mayGoWithoutKey() bool {
	g := x.guard
	return len(x.headers.get(keyLines)) == 0 && (!g.mustHaveKey(x.req) || g.locker == nil && isUpgrade(x.req))
}

// mustHaveKey reports whether a write is refused if it has no key. Many clients send a key only with POST and PATCH,
// since HTTP calls PUT and DELETE idempotent. So a PUT or a DELETE needs a key only if its route names that method.
func (g *Guard) mustHaveKey(req adapter.Request) bool {
	if !g.options.Required {
		return false
	}
	method := req.Method()
	return method == http.MethodPost || method == http.MethodPatch || httpsyntax.MethodOf(g.options.Route) == method || req.RouteNamesMethod()
}

// isUpgrade reports whether a request asks to switch to another protocol, such as WebSocket. An offer of
// h2c does not count, because some clients, Java's among them, add it to ordinary requests.
func isUpgrade(req adapter.Request) bool {
	protocols := req.Header("Upgrade")
	return first(protocols) != "" && !httpsyntax.HasToken(protocols, "h2c") && httpsyntax.HasToken(req.Header("Connection"), "upgrade")
}
