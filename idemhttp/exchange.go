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
	keyless  bool // the request gets no record, and only takes the route's lock
	lockName string
	// format1Credentials is appendListed as a function value, which is made only once for each exchange.
	format1Credentials func() []byte

	// These are worked out when they are first needed.
	fingerprinted bool
	claims        *jwtauth.Claims
	delivery      webhook.Delivery
	reader        *bodyReader

	attempt
	recording

	result  []byte       // of a small replay
	large   *largeReplay // of a large replay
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

// protects reports whether the guard protects a request. Any other request goes straight to the handler.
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

// readTarget reads the parts of the request, other than its body, that the fingerprint covers.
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
	x.reader = new(bodyReader).open(x.parts.Body)
	return x.reader, x.parts.Body.Len()
}

// dropBody frees the request's body early, because sending the response may take long.
func (x *exchange) dropBody() {
	if x.reader != nil {
		_ = x.reader.Close() // cannot fail
	}
	x.spool.reset()
}

// Refuse implements [adapter.Exchange].
func (x *exchange) Refuse(w http.ResponseWriter, err error) {
	refusal := x.guard.refusalFor(x.guard.reword(err))
	x.refused = refusal.Code
	x.logRequest(string(refusal.Code), refusal.Status)
	x.guard.writeRefusal(w, x.req.Describe(), refusal)
}

// Close implements [adapter.Exchange]. The exchange goes back to the pool with nothing but its empty buffers.
func (x *exchange) Close() {
	if x.run != nil && x.report.Outcome == idem.WorkContinues {
		_ = x.run.Settle(idem.Report{}) // the adapter has not streamed the body, so the work counts as crashed
	}
	x.endAttempt()
	x.leave()
	x.dropBody()
	if x.large != nil {
		x.large.release()
	}
	x.resetRecording(&x.guard.memory)
	*x = exchange{
		request:   idem.Request{Credentials: x.request.Credentials[:0], Variant: x.request.Variant[:0]},
		parts:     fingerprint.Request{Found: x.parts.Found},
		spool:     spool{memory: x.spool.memory, whole: x.spool.whole},
		browser:   browser{traits: x.browser.traits[:0]},
		headers:   x.headers, // headerSet.start empties them
		recording: x.recording,

		format1Credentials: x.format1Credentials,
	}
	exchanges.Put(x)
}
