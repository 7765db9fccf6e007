package gateway

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/httpsyntax"
)

// ownPrefix starts the paths that are never forwarded.
const ownPrefix = config.OwnPrefix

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
	api, _ := idemadmin.New(g.engine, idemadmin.Options{Token: g.config.AdminToken, Metrics: g.metricsHandler()}) // the engine has a store
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, healthCheck := g.health.Handler(r)
		switch origin := r.Header.Get("Origin"); {
		case !g.isAdminHost(r.Host):
			forbid(w, "The admin listener answers only to its own address, not to this Host.")
		case origin != "" && !strings.EqualFold(origin, "http://"+r.Host) && !strings.EqualFold(origin, "https://"+r.Host):
			forbid(w, "The admin listener does not answer pages from another origin.")
		case healthCheck == "":
			api.ServeHTTP(w, r)
		default:
			g.health.ServeHTTP(w, r)
		}
	})
}

func forbid(w http.ResponseWriter, why string) {
	(&idemadmin.Problem{Status: http.StatusForbidden, Title: http.StatusText(http.StatusForbidden), Detail: why}).Write(w)
}

func (g *Gateway) isAdminHost(host string) bool {
	if httpsyntax.IsLoopback(host) || httpsyntax.IsLoopback(g.config.AdminListen) {
		return httpsyntax.IsLoopback(host)
	}
	name := httpsyntax.Hostname(host)
	return net.ParseIP(name) != nil || name != "" && name == httpsyntax.Hostname(g.config.AdminListen)
}
