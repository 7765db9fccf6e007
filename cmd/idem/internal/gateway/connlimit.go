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

// connectionMemory is about how much memory one client connection takes, also while it is idle.
const connectionMemory = 48 << 10

// connectionLimit keeps the number of client connections within what the process's memory can hold.
// A request on a connection beyond the limit is refused. Beyond four fifths of the limit, each new
// connection is closed after one request, so that idle connections can never use up the whole limit.
type connectionLimit struct {
	limit int64
	open  atomic.Int64
}

// openCountKey is the context key for how many connections were open when this one
// was accepted, itself included. Only a connection beyond four fifths of the limit has the value.
type openCountKey struct{}

// enforce makes server count its connections, and answer a request beyond the limit with refuse.
func (c *connectionLimit) enforce(server *http.Server, refuse http.HandlerFunc) {
	keepAliveLimit, next := c.limit/5*4, server.Handler
	server.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		open := c.open.Add(1)
		if open > keepAliveLimit {
			return context.WithValue(ctx, openCountKey{}, open)
		}
		return ctx
	}
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed || state == http.StateHijacked {
			c.open.Add(-1)
		}
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		open, nearLimit := r.Context().Value(openCountKey{}).(int64)
		if nearLimit && r.Header["Upgrade"] == nil {
			w.Header().Set("Connection", "close")
		}
		if open > c.limit && !strings.HasPrefix(r.URL.Path, ownPrefix) {
			refuse(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// refuseConnection answers "overloaded". It tells the engine first, so that the metrics count the refusal.
func (g *Gateway) refuseConnection(w http.ResponseWriter, r *http.Request) {
	unrouted := idem.Request{Strategy: string(idemhttp.StrategyOff)}
	g.engine.Arrive(r.Context(), &unrouted, idemhttp.DefaultRoute)
	g.engine.Leave(&unrouted, idem.ErrOverloaded)
	const cause = "This gateway has as many connections as its memory holds, and the request was not run."
	g.proxy.overloads.Overloaded(g.proxy.log, cause)
	g.proxy.refuse(w, r, idem.RetryLater(idem.ErrOverloaded, cause, nil))
}
