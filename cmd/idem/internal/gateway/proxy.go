package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/upstream"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/budget"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/lock"
)

// proxy forwards requests to the upstream. A protected request goes through a client that never sends
// it twice. Any other request passes through net/http's ReverseProxy, which streams in both directions.
type proxy struct {
	passing   httputil.ReverseProxy
	rewriter  rewriter
	guarded   guardedHeaders
	buffers   copyBuffers
	once      *upstream.Client
	transport *http.Transport
	log       *slog.Logger
	overloads budget.Log
	refuse    func(http.ResponseWriter, *http.Request, *idem.Error)

	stopping   context.Context
	endStreams context.CancelFunc
}

func newProxy(c *config.Config, tlsConfig *tls.Config, log *slog.Logger) *proxy {
	p := &proxy{log: log, rewriter: newRewriter(c), guarded: newGuardedHeaders(c), once: upstream.New(c.Upstream, tlsConfig)}
	p.stopping, p.endStreams = context.WithCancel(context.Background())
	// Only HTTP/1 is used, because net/http's HTTP/2 client resends some requests that may already have run.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	p.transport = &http.Transport{
		DialContext:           (&net.Dialer{Timeout: upstream.DialTimeout}).DialContext,
		TLSClientConfig:       tlsConfig,
		TLSHandshakeTimeout:   upstream.DialTimeout,
		Protocols:             &protocols,
		MaxIdleConnsPerHost:   upstream.MaxIdle,
		IdleConnTimeout:       time.Second,
		ExpectContinueTimeout: time.Second,
		DisableCompression:    true,
	}
	p.passing = httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { p.rewriter.rewrite(r.Out, r.In) },
		Transport:     roundTripFunc(p.pass),
		BufferPool:    &p.buffers,
		ErrorHandler:  p.passThroughFailed,
		ErrorLog:      slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		FlushInterval: 50 * time.Millisecond, // bodies of unknown length are flushed at once
	}
	return p
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if idem.Attempt(r.Context()) > 0 || lock.Token(r.Context()) > 0 {
		p.forwardOnce(w, r)
		return
	}
	disableTypeSniffing(w.Header())
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).EnableFullDuplex() // this fails for HTTP/2, which is always full duplex
	}
	p.passing.ServeHTTP(w, r)
}

func (p *proxy) close() {
	p.endStreams()
	p.once.Close()
	p.transport.CloseIdleConnections()
}

// pass sends a request that is not protected. If no connection was made, its error wraps upstream.ErrNotSent.
func (p *proxy) pass(r *http.Request) (*http.Response, error) {
	// http.Transport resends a request by itself if it has one of these headers. It does not recognise them in lower case.
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, found := r.Header[name]; found {
			delete(r.Header, name)
			r.Header[strings.ToLower(name)] = values
		}
	}
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	response, err := p.transport.RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), trace)))
	switch {
	case err != nil && !connected.Load():
		return nil, errors.Join(upstream.ErrNotSent, err)
	case err != nil:
		return nil, err
	}
	delete(response.Header, idemhttp.ReleaseHeader)
	if httpsyntax.IsEventStream(response.Header.Get("Content-Type")) && r.Method == http.MethodGet {
		// An event stream never ends by itself, so it is closed when the gateway stops. Its client will reconnect.
		body := response.Body
		response.Body = &subscription{body, context.AfterFunc(p.stopping, func() { _ = body.Close() })}
	}
	return response, nil
}

// subscription is the body of an event stream that is closed when the gateway stops.
type subscription struct {
	io.ReadCloser
	unwatch func() bool
}

func (s *subscription) Close() error {
	s.unwatch()
	return s.ReadCloser.Close()
}

func (p *proxy) passThroughFailed(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() == nil {
		p.logFailure(r, err)
	}
	refusal := errNotSent(err)
	switch {
	case errors.Is(err, upstream.ErrNotSent):
	case httpsyntax.IsSafe(r.Method):
		refusal = idem.RetryLater(idem.ErrUpstreamUnavailable, "The service behind this gateway did not answer.", nil)
	default:
		refusal = &idem.Error{Code: idem.ErrOutcomeUnknown, Err: err, Detail: "The service behind this gateway did not answer, and the " +
			"request may or may not have run. No key protected it, so sending it again could run it twice."}
	}
	p.refuse(w, r, refusal)
}

func errNotSent(cause error) *idem.Error {
	if errors.Is(cause, syscall.EMFILE) {
		return idem.RetryLater(idem.ErrOverloaded, "This gateway has as many open files as it may, and the request was not sent.", nil)
	}
	return idem.RetryLater(idem.ErrUpstreamUnavailable, "The service behind this gateway could not be reached, and the request was not sent.", nil)
}

// quotedInput matches the part of an error in which net/http quotes a line that it could not parse. That line may hold a secret.
var quotedInput = regexp.MustCompile(`(?s)(malformed [^:"]*).*`)

// logFailure logs an error of the upstream. It leaves out the query and the upstream's headers, which may hold secrets.
func (p *proxy) logFailure(r *http.Request, err error) {
	p.log.Warn("the upstream failed", "method", r.Method, "path", r.URL.Path, "error", quotedInput.ReplaceAllString(err.Error(), "$1"))
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type copyBuffers struct{ pool sync.Pool }

type copyBuffer = [32 << 10]byte

func (b *copyBuffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*copyBuffer); ok {
		return buffer[:]
	}
	return new(copyBuffer)[:]
}

func (b *copyBuffers) Put(buffer []byte) { b.pool.Put((*copyBuffer)(buffer)) }
