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

// ownPrefix is the prefix of the paths that the gateway answers itself and never forwards.
const ownPrefix = config.OwnPrefix

func (g *Gateway) healthHandler(guard *idemhttp.Guard) *http.ServeMux {
	healthy := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = io.WriteString(w, `{"status":"ok"}`+"\n") // this fails only if the client has gone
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
	// The paths without the prefix can be reached only on the admin listener. The main listener forwards them.
	for _, prefix := range []string{ownPrefix, "/"} {
		mux.HandleFunc("GET "+prefix+"healthz", healthy)
		mux.HandleFunc("GET "+prefix+"readyz", ready)
	}
	return mux
}

// adminHandler serves the health checks, the admin API, the dashboard and the metrics.
//
// It refuses requests from other web pages in an operator's browser. A page that uses DNS
// rebinding sends a foreign Host, and a page that calls this address directly sends a foreign Origin.
func (g *Gateway) adminHandler() http.Handler {
	api, _ := idemadmin.New(g.engine, idemadmin.Options{Token: g.config.AdminToken, Metrics: g.metricsHandler()}) // this fails only for an engine without a store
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
