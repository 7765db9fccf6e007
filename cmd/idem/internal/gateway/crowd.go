package gateway

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
)

// connectionMemory is what a client's connection holds, also while it is idle.
const connectionMemory = 48 << 10

// crowd keeps connections within the process's memory. The last fifth of those that
// fit are closed after one request, so that idle ones never take all the room.
type crowd struct {
	limit int64
	open  atomic.Int64
}

// placeKey holds how many connections were open with a request's own.
type placeKey struct{}

func (c *crowd) watch(server *http.Server, turnAway http.HandlerFunc) {
	kept, next := c.limit/5*4, server.Handler
	server.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		if place := c.open.Add(1); place > kept {
			return context.WithValue(ctx, placeKey{}, place)
		}
		return ctx
	}
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed || state == http.StateHijacked {
			c.open.Add(-1)
		}
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		place, crowded := r.Context().Value(placeKey{}).(int64)
		if crowded && r.Header["Upgrade"] == nil {
			w.Header().Set("Connection", "close")
		}
		if place > c.limit && !strings.HasPrefix(r.URL.Path, ownPrefix) {
			turnAway(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (g *Gateway) turnAway(w http.ResponseWriter, r *http.Request) {
	unrouted := idem.Request{Strategy: string(idemhttp.StrategyOff)}
	g.engine.Arrive(r.Context(), &unrouted, idemhttp.DefaultRoute)
	g.engine.Leave(&unrouted, idem.ErrOverloaded)
	const cause = "This gateway has as many connections as its memory holds, and the request was not run."
	g.proxy.overloads.Overloaded(g.proxy.log, cause)
	g.proxy.refuse(w, r, idem.RetryLater(idem.ErrOverloaded, cause, nil))
}
