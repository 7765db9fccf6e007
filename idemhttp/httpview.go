package idemhttp

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/httpsyntax"
)

// httpView presents a net/http request, and the handlers after the guard, as an [adapter.Request] and an [adapter.Handler].
type httpView struct {
	w        http.ResponseWriter // nil when only a token is issued
	r        *http.Request
	next     adapter.Chain
	exchange *exchange
	shown    *http.Request // the request as the user's functions see it
	recorder *recorder     // of the last run of the handlers
}

func (v *httpView) Describe() *http.Request {
	if v.shown == nil {
		v.shown = v.next.Describe(v.r)
	}
	return v.shown
}

func (v *httpView) Context() context.Context     { return v.r.Context() }
func (v *httpView) Route() string                { return v.next.Route(v.r) }
func (v *httpView) RouteNamesMethod() bool       { return v.next.RouteNamesMethod(v.r) }
func (v *httpView) Method() string               { return v.r.Method }
func (v *httpView) Host() string                 { return v.r.Host }
func (v *httpView) Header(name string) []string  { return v.r.Header[name] }
func (v *httpView) PathValue(name string) string { return v.Describe().PathValue(name) }

func (v *httpView) Target() (path, query string) { return httpsyntax.RawPath(v.r), v.r.URL.RawQuery }

func (v *httpView) OfferHeaders(to adapter.Headers) {
	for name, lines := range v.r.Header {
		to.Offer(name, lines)
	}
}

func (v *httpView) ClientCertificate() []byte {
	if v.r.TLS == nil || len(v.r.TLS.PeerCertificates) == 0 {
		return nil
	}
	return v.r.TLS.PeerCertificates[0].Raw
}

func (v *httpView) ReadBody(timeout time.Duration, spool adapter.Filler) error {
	r := v.r
	if r.Body == nil || r.Body == http.NoBody {
		return nil
	}
	var controller *http.ResponseController
	if server := serverOf(r); server != nil && server.ReadTimeout <= 0 && v.w != nil {
		controller = http.NewResponseController(v.w)
		// This fails for a writer that hides its connection. Then only the server's own deadlines apply.
		_ = controller.SetReadDeadline(time.Now().Add(timeout))
	}
	size, err := spool.Fill(r.Body, r.ContentLength)
	if err != nil {
		return err
	}
	if controller != nil {
		_ = controller.SetReadDeadline(time.Time{})
	}
	if size == 0 && (r.ContentLength > 0 || len(r.PostForm) > 0 || r.MultipartForm != nil) {
		return v.readConsumedBody(spool)
	}
	return nil
}

func (v *httpView) AbortBody() error {
	return http.NewResponseController(v.w).SetReadDeadline(time.Now())
}

// readConsumedBody rebuilds a body that outer middleware has already read, as CSRF checks do, or refuses the request.
// Treating that body as empty would make all requests with one key look the same.
func (v *httpView) readConsumedBody(spool adapter.Filler) error {
	if len(v.r.PostForm) == 0 || v.r.MultipartForm != nil {
		return &idem.Error{Code: idem.ErrBodyIncomplete, Detail: "The server read the request body before checking its key, " +
			"and the request was not run. Its developer must put the idempotency guard before the middleware that reads bodies."}
	}
	_, err := spool.Fill(strings.NewReader(v.r.PostForm.Encode()), -1)
	return err
}

func serverOf(r *http.Request) *http.Server {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	return server
}

// newHTTPExchange returns an exchange for a net/http request, which is in x.view. Its Close must follow.
func (g *Guard) newHTTPExchange(w http.ResponseWriter, r *http.Request, next adapter.Chain) *exchange {
	x := g.newExchange()
	x.view = httpView{w: w, r: r, next: next, exchange: x}
	return x
}

// Run implements [adapter.Handler].
func (v *httpView) Run(ctx context.Context) idem.Report {
	x := v.exchange
	// The request and the recorder are never pooled, since a goroutine of the handler could outlive the request.
	call := &struct {
		request  handlerRequest
		recorder recorder
	}{recorder: recorder{w: v.w, x: x}}
	v.recorder = &call.recorder
	x.outer = snapshot(x.outer, v.w.Header())
	report := call.recorder.capture(func() adapter.Ending {
		defer call.request.end(v.r)
		return v.next.Serve(&call.recorder, call.request.start(ctx, v.r, x.parts.Body))
	})
	report.Final = report.Final || !v.next.Repeatable() || call.recorder.hasBegunToSend()
	return report
}

// Discard implements [adapter.Handler].
func (v *httpView) Discard() { v.recorder.discard(v.exchange) }
