package idemhttp

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/httpsyntax"
)

// httpView is a request of net/http, and the handlers after the guard. It implements [adapter.Request] and [adapter.Handler].
type httpView struct {
	w        http.ResponseWriter // nil when only a token is issued
	r        *http.Request
	next     adapter.Chain
	exchange *exchange
	shown    *http.Request // to the user's functions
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
		// A writer that hides its connection leaves the deadline to the server.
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

// readConsumedBody handles a body that outer middleware has read, as CSRF checks
// do. Taking it for empty would make all requests with one key look the same.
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

// heldRequest is a request whose body is read from the guard's copy.
type heldRequest struct {
	request http.Request
	body    lentBody
}

func (h *heldRequest) start(ctx context.Context, r *http.Request, body fingerprint.Body) *http.Request {
	h.request = *r.WithContext(ctx)
	h.request.Body, h.request.ContentLength = h.body.lend(body), body.Len()
	// With GetBody, a transport may send the request again on its own.
	h.request.GetBody, h.request.TransferEncoding = nil, nil
	if body.Len() == 0 {
		h.request.Body = http.NoBody
	}
	return &h.request
}

func (h *heldRequest) end(original *http.Request) {
	_ = h.body.Close() // cannot fail
	// The server cleans up after the original request only.
	if form := h.request.MultipartForm; form != nil && form != original.MultipartForm {
		_ = form.RemoveAll()
	}
}
