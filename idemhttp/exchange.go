package idemhttp

import (
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/internal/verify/jwtauth"
	"github.com/idem/idem/internal/verify/webhook"
)

// exchange is the state of one protected request. It implements [adapter.Exchange].
type exchange struct {
	guard *Guard
	req   adapter.Request
	ctx   context.Context // the request's, with what observers have added
	// view is what req points to for a request of net/http.
	view httpView

	// These are read from the request.
	request  idem.Request
	parts    fingerprint.Request
	headers  headerSet
	spool    spool
	browser  browser
	tag      requestTag
	keyless  bool // the request is here only for the route's lock
	lockName string
	// format1Credentials is appendListed as a function value, which is made only once for each exchange.
	format1Credentials func() []byte

	// These are worked out when they are first needed.
	fingerprinted bool
	claims        *jwtauth.Claims
	delivery      webhook.Delivery
	lent          *lentBody

	attempt
	recording

	result  []byte      // of a small replay
	held    *heldResult // of a large replay
	refused idem.Code
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

// newExchange takes an exchange from the pool. Its Close must follow.
func (g *Guard) newExchange() *exchange {
	x, _ := exchanges.Get().(*exchange)
	x.guard, x.spool.guard = g, g
	return x
}

// collectHeaders takes from req the headers that the guard reads.
func (x *exchange) collectHeaders(req adapter.Request) {
	x.req, x.spool.req = req, req
	x.headers.start(x.guard)
	req.OfferHeaders(&x.headers)
}

// protects reports whether the guard protects a request. Any other request passes.
func (x *exchange) protects(req adapter.Request) bool {
	g, method := x.guard, req.Method()
	if httpsyntax.IsSafe(method) {
		return false
	}
	x.collectHeaders(req)
	x.keyless = g.options.Strategy == StrategyOff || g.options.Strategy == StrategyKey && x.mayGoWithoutKey()
	if x.keyless && g.locker == nil {
		return false
	}
	x.readTarget(method)
	return true
}

// readTarget takes in the parts of the request, other than its body, that the fingerprint covers.
func (x *exchange) readTarget(method string) {
	x.parts.Method, x.parts.Host = method, x.req.Host()
	x.parts.Path, x.parts.Query = x.req.Target()
	x.parts.Compressed = len(codings(x.headers.get(contentEncodingLines))) > 0
	if types := x.headers.get(contentTypeLines); len(types) == 1 { // servers disagree about which of two counts
		x.parts.ContentType = types[0]
	}
}

// Body implements [adapter.Exchange].
func (x *exchange) Body() (io.ReadCloser, int64) {
	x.lent = new(lentBody).lend(x.parts.Body)
	return x.lent, x.parts.Body.Len()
}

// dropBody frees the request's body early, before a response that may be slow to send.
func (x *exchange) dropBody() {
	if x.lent != nil {
		_ = x.lent.Close() // cannot fail
	}
	x.spool.reset()
}

// Refuse implements [adapter.Exchange].
func (x *exchange) Refuse(w http.ResponseWriter, err error) {
	refusal := x.guard.refusalFor(x.guard.reword(err))
	x.refused = refusal.Code
	x.trace(string(refusal.Code), refusal.Status)
	x.guard.writeRefusal(w, x.req.Describe(), refusal)
}

// Close implements [adapter.Exchange]. The exchange goes back to the pool with nothing but its empty buffers.
func (x *exchange) Close() {
	if x.run != nil {
		_ = x.run.Settle(idem.Report{}) // counts only if the adapter has not got as far as settling its run
	}
	x.endAttempt()
	x.leave()
	x.dropBody()
	if x.held != nil {
		x.held.release()
	}
	x.recording.reset(&x.guard.memory)
	*x = exchange{
		request:   idem.Request{Credentials: x.request.Credentials[:0], Variant: x.request.Variant[:0]},
		parts:     fingerprint.Request{Found: x.parts.Found},
		spool:     spool{memory: x.spool.memory, whole: x.spool.whole},
		browser:   browser{traits: x.browser.traits[:0]},
		headers:   x.headers, // which start empties
		recording: x.recording,

		format1Credentials: x.format1Credentials,
	}
	exchanges.Put(x)
}
