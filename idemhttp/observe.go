package idemhttp

import (
	"cmp"
	"log/slog"

	"github.com/idem/idem"
)

// DefaultRoute is the name under which metrics and traces show a route that has no name of its own.
const DefaultRoute = "default"

// arrive sets the exchange's context, and tells the engine's observers of the request.
func (x *exchange) arrive() {
	g := x.guard
	x.ctx, x.request.Strategy = x.req.Context(), string(g.options.Strategy)
	if !g.engine.Observed() {
		return
	}
	route := g.options.Route
	if route == "" {
		route = cmp.Or(x.req.Route(), DefaultRoute)
	}
	x.ctx = g.engine.Arrive(x.ctx, &x.request, route)
}

func (x *exchange) leave() { x.guard.engine.Leave(&x.request, x.refused) }

// noteProxyRefusal lets the observers count the refusals that a proxy gives as its handler's response.
func (x *exchange) noteProxyRefusal() {
	if x.run == nil || x.report.Outcome != idem.WorkRefused {
		return
	}
	for _, code := range []idem.Code{idem.ErrUpstreamUnavailable, idem.ErrOverloaded} {
		if x.field(ErrorHeader) == string(code) {
			x.refused = code
		}
	}
}

func (x *exchange) logRequest(outcome string, status int) {
	if ctx, log := x.req.Context(), x.guard.log; log.Enabled(ctx, slog.LevelDebug) {
		log.DebugContext(ctx, "request", "outcome", outcome, "status", status,
			"method", x.parts.Method, "path", x.parts.Path, "key", x.request.Key)
	}
}
