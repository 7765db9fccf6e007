package gateway

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/config"
)

// ownPrefix starts the paths that are never forwarded.
const ownPrefix = "/_idem/"

func (g *Gateway) healthHandler(guard *idemhttp.Guard) *http.ServeMux {
	healthy := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = io.WriteString(w, `{"status":"ok"}`+"\n") // the client has gone
	}
	ready := func(w http.ResponseWriter, r *http.Request) {
		err := g.engine.Ready(r.Context())
		if err == nil && g.lockStore != nil {
			err = g.locker.Ready(r.Context())
		}
		if refusal, refused := errors.AsType[*idem.Error](err); refused {
			guard.Refuse(w, r, refusal)
			return
		}
		healthy(w, r)
	}
	mux := http.NewServeMux()
	// The short paths can be reached on the admin listener only.
	for _, prefix := range []string{ownPrefix, "/"} {
		mux.HandleFunc("GET "+prefix+"healthz", healthy)
		mux.HandleFunc("GET "+prefix+"readyz", ready)
	}
	return mux
}

// adminHandler keeps web pages out: one that rebinds its name to this address
// sends a foreign Host, and one that calls it directly a foreign Origin.
func (g *Gateway) adminHandler() http.Handler {
	token := sha256.Sum256([]byte("Bearer " + g.config.AdminToken))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		given := sha256.Sum256([]byte(r.Header.Get("Authorization")))
		_, healthCheck := g.health.Handler(r)
		switch origin := r.Header.Get("Origin"); {
		case !g.isAdminHost(r.Host):
			http.Error(w, "The admin listener answers only to its own address, not to this Host.", http.StatusForbidden)
		case origin != "" && !strings.EqualFold(origin, "http://"+r.Host):
			http.Error(w, "The admin listener does not answer pages from another origin.", http.StatusForbidden)
		case healthCheck == "" && g.config.AdminToken != "" && subtle.ConstantTimeCompare(given[:], token[:]) != 1:
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "Send the admin token as Authorization: Bearer TOKEN.", http.StatusUnauthorized)
		default:
			g.health.ServeHTTP(w, r)
		}
	})
}

func (g *Gateway) isAdminHost(host string) bool {
	if config.IsLoopback(host) || config.IsLoopback(g.config.AdminListen) {
		return config.IsLoopback(host)
	}
	name := config.Hostname(host)
	return net.ParseIP(name) != nil || name != "" && name == config.Hostname(g.config.AdminListen)
}
