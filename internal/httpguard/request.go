package httpguard

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/httpcore"
)

// view shows the core a net/http request.
type view struct {
	w     http.ResponseWriter // nil when only a token is issued
	r     *http.Request
	guard *Guard
	next  Chain
	shown *http.Request // to the user's functions
}

func (v *view) described() *http.Request {
	if v.shown == nil {
		v.shown = v.next.Describe(v.r)
	}
	return v.shown
}

func (v *view) Context() context.Context     { return v.r.Context() }
func (v *view) Route() string                { return v.next.Route(v.r) }
func (v *view) RouteNamesMethod() bool       { return v.next.RouteNamesMethod(v.r) }
func (v *view) Method() string               { return v.r.Method }
func (v *view) Host() string                 { return v.r.Host }
func (v *view) Header(name string) []string  { return v.r.Header[name] }
func (v *view) PathValue(name string) string { return v.described().PathValue(name) }
func (v *view) Scope() string                { return v.guard.Scope(v.described()) }
func (v *view) LockName() string             { return v.guard.LockName(v.described()) }
func (v *view) Verify(body []byte) error     { return v.guard.Verify(v.described(), body) }

func (v *view) Target() (path, query string) { return httpcore.RawPath(v.r), v.r.URL.RawQuery }

func (v *view) OfferHeaders(to *httpcore.Headers) {
	for name, lines := range v.r.Header {
		to.Offer(name, lines)
	}
}

func (v *view) ClientCertificate() []byte {
	if v.r.TLS == nil || len(v.r.TLS.PeerCertificates) == 0 {
		return nil
	}
	return v.r.TLS.PeerCertificates[0].Raw
}

func (v *view) ReadBody(timeout time.Duration, spool httpcore.Filler) error {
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

func (v *view) AbortBody() error {
	return http.NewResponseController(v.w).SetReadDeadline(time.Now())
}

// readConsumedBody handles a body that outer middleware has read, as CSRF checks
// do. Taking it for empty would make all requests with one key look the same.
func (v *view) readConsumedBody(spool httpcore.Filler) error {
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
	body    LentBody
}

func (h *heldRequest) start(ctx context.Context, r *http.Request, body fingerprint.Body) *http.Request {
	h.request = *r.WithContext(ctx)
	h.request.Body, h.request.ContentLength = h.body.Lend(body), body.Len()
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
