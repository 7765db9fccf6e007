package gateway

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem/idemhttp"
)

// handler assembles the handler of the main listener. A request passes through CORS, and then goes
// either to one of idem's own paths, or to the guard of its route and from there to the proxy.
func (g *Gateway) handler() (http.Handler, error) {
	c := g.config
	// Package config has already applied the defaults to each route. So the guards derive from one that has only the shared buffers.
	base, err := idemhttp.New(g.engine, idemhttp.Options{Buffers: c.Defaults.Guard.Buffers})
	if err != nil {
		return nil, err
	}
	g.proxy.refuse = base.Refuse

	var keyHeaders []string
	routes := &router{mux: http.NewServeMux()}
	for _, settings := range c.AllRoutes() {
		guard, err := base.With(func(options *idemhttp.Options) {
			*options = settings.Guard
			options.Route = cmp.Or(settings.Match, idemhttp.DefaultRoute)
			if settings.RecoverURL != "" {
				options.Recover = g.proxy.recoverAt(settings.RecoverURL)
			}
			if len(options.Lock.From) > 0 {
				options.Lock.Locker = g.locker
			}
		})
		if err != nil {
			return nil, err
		}
		r := &route{Handler: g.traced(guard.Wrap), guard: guard, takesTokens: settings.Guard.Strategy == idemhttp.StrategyToken}
		r.isOff = settings.Guard.Strategy == idemhttp.StrategyOff
		if r.isOff && len(settings.Guard.Lock.From) == 0 {
			r.Handler = g.proxy
		}
		routes.add(settings.Match, r)
		if cmp.Or(settings.Guard.Strategy, idemhttp.StrategyKey) == idemhttp.StrategyKey {
			routes.keyed = append(routes.keyed, guard)
		}
		keyHeaders = append(keyHeaders, cmp.Or(settings.Guard.KeyHeader, idemhttp.DefaultKeyHeader))
		if r.takesTokens {
			keyHeaders = append(keyHeaders, idemhttp.TokenHeader)
		}
	}

	g.health = g.healthHandler(base)
	own := g.healthHandler(base)
	own.HandleFunc("GET "+ownPrefix+"keys/{key...}", routes.showKeyState)
	own.HandleFunc("POST "+ownPrefix+"tokens", routes.issueToken)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, ownPrefix) {
			own.ServeHTTP(w, r)
		} else {
			routes.find(r).ServeHTTP(w, r)
		}
	})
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
