package idemfiber

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/gofiber/fiber/v3"
	"github.com/valyala/fasthttp"

	"github.com/idem/idem/idemhttp/adapter"
)

// view implements [adapter.Request]. Fiber reuses its buffers, so every string that view returns is a copy.
type view struct {
	c     fiber.Ctx
	ctx   context.Context
	shown *http.Request // the request as the user's functions see it

	body     bytes.Reader
	streamed bool // the request's body came as a stream, which has been read
}

func (v *view) Describe() *http.Request {
	if v.shown == nil {
		v.shown = Request(v.c)
	}
	return v.shown
}

func (v *view) Context() context.Context     { return v.ctx }
func (v *view) Method() string               { return v.c.Method() } // one of the app's own strings
func (v *view) Host() string                 { return string(v.c.Request().Host()) }
func (v *view) PathValue(name string) string { return pathValue(v.c, name) }

func (v *view) Route() string {
	if endpoint := v.c.Endpoint(); endpoint != nil {
		return endpoint.Path
	}
	return ""
}

// RouteNamesMethod is true for every matched route, since Fiber registers each route for one method.
func (v *view) RouteNamesMethod() bool { return v.Route() != "" }

func (v *view) Target() (path, query string) {
	target := v.c.Request().Header.RequestURI()
	if !bytes.HasPrefix(target, []byte("/")) {
		target = v.c.Request().URI().RequestURI()
	}
	path, query, _ = strings.Cut(string(target), "?")
	return path, query
}

func pathValue(c fiber.Ctx, name string) string {
	value := strings.Clone(c.Params(name))
	if strings.Contains(value, "%") {
		return adapter.PathValue(value, string(c.Request().URI().Path()))
	}
	return value
}

func (v *view) Header(name string) (lines []string) {
	for key, value := range v.c.Request().Header.All() {
		if len(key) == len(name) && strings.EqualFold(string(key), name) {
			lines = append(lines, string(value))
		}
	}
	return lines
}

func (v *view) OfferHeaders(to adapter.Headers) {
	for key, value := range v.c.Request().Header.All() {
		to.OfferLine(key, value)
	}
}

func (v *view) ClientCertificate() []byte {
	if state := v.c.RequestCtx().TLSConnectionState(); state != nil && len(state.PeerCertificates) > 0 {
		return state.PeerCertificates[0].Raw
	}
	return nil
}

type contextKey struct{}

// Request returns a copy of c's request as the guard's functions see it. Pass it to [idemhttp.Guard.IssueToken], for example.
// Its body can be read only until the handler returns.
func Request(c fiber.Ctx) *http.Request {
	v, request := view{c: c}, c.Request()
	path, query := v.Target()
	r := &http.Request{
		Method: c.Method(), Host: v.Host(), RequestURI: string(request.Header.RequestURI()), Header: http.Header{},
		URL:   &url.URL{Path: string(request.URI().Path()), RawPath: path, RawQuery: query},
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, RemoteAddr: c.RequestCtx().RemoteAddr().String(),
		TLS: c.RequestCtx().TLSConnectionState(), Body: io.NopCloser(&lazyBody{request: request}), ContentLength: -1,
	}
	for key, value := range request.Header.All() {
		r.Header.Add(string(key), string(value))
	}
	r = r.WithContext(context.WithValue(c.Context(), contextKey{}, c))
	for _, name := range c.Route().Params {
		r.SetPathValue(name, pathValue(c, name))
	}
	return r
}

// lazyBody gets the body from fasthttp only when it is first read, since most requests never read it.
type lazyBody struct {
	request *fasthttp.Request
	reader  io.Reader
}

func (b *lazyBody) Read(p []byte) (int, error) {
	if b.reader == nil {
		b.reader = bytes.NewReader(b.request.Body())
	}
	return b.reader.Read(p)
}

// FromContext turns a function of Fiber's context into an idemhttp.Options.Scope or Lock.Name.
// For a request that has not come through this package the function returns "", which the guard refuses.
func FromContext(read func(fiber.Ctx) string) func(*http.Request) string {
	return adapter.FromContext(contextKey{}, read)
}
