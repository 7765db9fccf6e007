package httpcore

import (
	"cmp"
	"log/slog"

	"github.com/idem/idem"
)

// DefaultRoute is the name of a route that has none.
const DefaultRoute = "default"

func (x *Exchange) arrive() {
	c := x.core
	x.ctx, x.request.Strategy = x.req.Context(), string(c.options.Strategy)
	if !c.engine.Observed() {
		return
	}
	route := c.options.Route
	if route == "" {
		route = cmp.Or(x.req.Route(), DefaultRoute)
	}
	x.ctx = c.engine.Arrive(x.ctx, &x.request, route)
}

func (x *Exchange) leave() {
	// A proxy gives these refusals as its handler's response.
	if x.Run != nil && x.refused == "" && x.Run.Retryable() {
		codes, _ := valuesOf(x.Fields, ErrorHeader)
		for _, code := range []idem.Code{idem.ErrUpstreamUnavailable, idem.ErrOverloaded} {
			if first(codes) == string(code) {
				x.refused = code
			}
		}
	}
	x.core.engine.Leave(&x.request, x.refused)
}

func (x *Exchange) trace(outcome string, status int) {
	if ctx, log := x.req.Context(), x.core.log; log.Enabled(ctx, slog.LevelDebug) {
		log.DebugContext(ctx, "request", "outcome", outcome, "status", status,
			"method", x.parts.Method, "path", x.parts.Path, "key", x.request.Key)
	}
}
