package gateway

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/config"
	"github.com/idem/idem/internal/httpcore"
)

// handler assembles the main listener: CORS, idem's own paths, the routes, a
// guard for each, and the proxy.
func (g *Gateway) handler() (http.Handler, error) {
	c := g.config
	defaults, err := idemhttp.New(g.engine, c.Defaults.Guard)
	if err != nil {
		return nil, err
	}
	g.proxy.refuse = defaults.Refuse

	var keyHeaders []string
	routes := &router{mux: http.NewServeMux()}
	for _, route := range c.AllRoutes() {
		handler, err := g.routeHandler(defaults, route)
		if err != nil {
			return nil, err
		}
		routes.add(route.Match, handler)
		keyHeaders = append(keyHeaders, cmp.Or(route.Guard.KeyHeader, httpcore.DefaultKeyHeader))
	}

	health := g.healthHandler(defaults)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, ownPrefix) {
			health.ServeHTTP(w, r)
		} else {
			routes.ServeHTTP(w, r)
		}
	})
	g.health = health
	if len(c.CORSOrigins) == 0 {
		return handler, nil
	}
	slices.Sort(keyHeaders)
	cors, err := idemhttp.CORS(c.CORSOrigins, slices.Compact(keyHeaders)...)
	if err != nil {
		return nil, err
	}
	return cors(handler), nil
}

func (g *Gateway) routeHandler(defaults *idemhttp.Guard, route *config.Route) (http.Handler, error) {
	if route.Off {
		return g.proxy, nil
	}
	guard, err := defaults.With(func(options *idemhttp.Options) { *options = route.Guard })
	if err != nil {
		return nil, err
	}
	return guard.Wrap(g.proxy), nil
}
