// Package idemclient is the caller's side: it gives each request one key, and
// retries it under that key until there is an answer.
//
// Use it only towards a server that honours the key, or a retry can run the request twice.
package idemclient

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/idem/idem/backoff"
	"github.com/idem/idem/keygen"
)

// Transport is an [http.RoundTripper]. The zero value is ready, and safe for concurrent use.
//
// A request that is not GET, HEAD, OPTIONS or TRACE gets a key unless it has one. Set the header
// yourself for an operation that must survive your own process; see [keygen.Hash]. A request with a body
// is retried only if it has GetBody, which [http.NewRequest] sets for strings and bytes.
//
// After a 307 or 308 the request gets a new key, since idem refuses one key for two paths. A key that
// you have set stays as it is, so send such a request to its final address.
type Transport struct {
	// Base sends each attempt. Default: [http.DefaultTransport].
	Base http.RoundTripper
	// KeyHeader carries the key. Default: Idempotency-Key.
	KeyHeader string
	// NewKey makes a key. Default: [keygen.UUID].
	NewKey func() string

	// MaxAttempts limits the attempts, including the first. Default: 8.
	MaxAttempts int
	// AttemptTimeout is how long an attempt may go without an answer before it is retried. It does
	// not apply to the last attempt. Default: only the request's context ends an attempt.
	AttemptTimeout time.Duration
	// Backoff is the pause after the first attempt, and doubles up to MaxBackoff.
	// Each pause is between half and all of that. Defaults: 250 ms and 10 s.
	Backoff, MaxBackoff time.Duration
	// MaxRetryAfter is the longest Retry-After that is waited for. A response is returned to the caller
	// if it asks for a longer wait, or for one past the context's deadline. Default: 2 min.
	MaxRetryAfter time.Duration
}

// New returns a client on a zero [Transport].
func New() *http.Client { return &http.Client{Transport: &Transport{}} }

// Error is the failure of a request that got no usable answer. The request may have
// run: to find out, send it again with this key.
type Error struct {
	Key      string // empty for a request that needs none
	Attempts int
	Err      error
}

func (e *Error) Error() string {
	if e.Key == "" {
		return fmt.Sprintf("attempt %d: %v", e.Attempts, e.Err)
	}
	return fmt.Sprintf("attempt %d with key %q: %v", e.Attempts, e.Key, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// Timeout reports whether the cause is a timeout, so that [net/url.Error.Timeout] works.
func (e *Error) Timeout() bool {
	var timed interface{ Timeout() bool }
	return errors.As(e.Err, &timed) && timed.Timeout()
}

// RoundTrip implements [http.RoundTripper]. The response's Request has the key, and an error is an [*Error].
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	r, key := t.keyed(r)
	if key == "" && needsKey(r) {
		closeBody(r)
		return nil, &Error{Err: errors.New("idemclient: the key is blank, so a retry could run the request twice")}
	}
	attempts := cmp.Or(t.MaxAttempts, 8)
	if r.Body != nil && r.Body != http.NoBody && r.GetBody == nil {
		attempts = 1
	}
	for attempt := 1; ; attempt++ {
		last := attempt >= attempts
		response, err := t.send(r, last)
		pause, retry := t.judge(r, response, err, attempt)
		if last || !retry {
			if err != nil {
				return nil, &Error{key, attempt, err}
			}
			return response, nil
		}
		if err == nil {
			_ = response.Body.Close() // it is not wanted
		}
		if !backoff.Sleep(r.Context().Done(), pause) {
			return nil, &Error{key, attempt, r.Context().Err()}
		}
		r, err = rewound(r)
		if err != nil {
			return nil, &Error{key, attempt, err}
		}
	}
}

// CloseIdleConnections closes the idle connections of Base. [http.Client.CloseIdleConnections] calls it.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Base}).CloseIdleConnections()
}

func needsKey(r *http.Request) bool {
	switch r.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return false
	}
	return true
}

// keyed returns the request with its key. It adds a missing key to a copy, and finds an existing one under any spelling of the header.
func (t *Transport) keyed(r *http.Request) (_ *http.Request, key string) {
	name := cmp.Or(t.KeyHeader, "Idempotency-Key")
	for other, values := range r.Header {
		if len(values) > 0 && strings.EqualFold(other, name) {
			return r, strings.TrimSpace(values[0])
		}
	}
	if !needsKey(r) {
		if r.Response != nil && r.Response.Request != nil { // this GET follows a redirect from a write that has run, so an error names that write's key
			_, key = t.keyed(r.Response.Request)
		}
		return r, key
	}
	if t.NewKey == nil {
		key = keygen.UUID()
	} else {
		key = strings.TrimSpace(t.NewKey())
	}
	r = r.Clone(r.Context())
	if r.Header == nil {
		r.Header = http.Header{}
	}
	r.Header.Set(name, key)
	return r, key
}

func closeBody(r *http.Request) {
	if r.Body != nil {
		_ = r.Body.Close() // it was never read
	}
}

func rewound(r *http.Request) (_ *http.Request, err error) {
	again := *r
	if r.GetBody != nil {
		again.Body, err = r.GetBody()
	}
	return &again, err
}

var errAttemptTimeout = fmt.Errorf("the attempt timed out: %w", context.DeadlineExceeded)

// send makes one attempt. AttemptTimeout limits it unless it is the last, which gets all the time that the context has.
func (t *Transport) send(r *http.Request, last bool) (*http.Response, error) {
	if last || t.AttemptTimeout <= 0 {
		return t.exchange(r)
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	timer := time.AfterFunc(t.AttemptTimeout, func() { cancel(errAttemptTimeout) })
	response, err := t.exchange(r.WithContext(ctx))
	inTime := timer.Stop()
	if !inTime {
		if err == nil {
			_ = response.Body.Close() // it has been cancelled
		}
		err = errAttemptTimeout
	}
	if err != nil {
		cancel(nil)
		return nil, err
	}
	response.Request = r
	if response.StatusCode != http.StatusSwitchingProtocols { // the body of a 101 must stay writable
		response.Body = &cancellingBody{response.Body, cancel}
	}
	return response, nil
}

type cancellingBody struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (b *cancellingBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

// maxBufferedBody is the size up to which a response is read whole before it is returned, so that it can be retried if it is cut off.
const maxBufferedBody = 1 << 20

func (t *Transport) exchange(r *http.Request) (*http.Response, error) {
	base := t.Base
	if base == nil {
		base = http.DefaultTransport
	}
	response, err := base.RoundTrip(r)
	if err != nil || response.ContentLength <= 0 || response.ContentLength > maxBufferedBody || !needsKey(r) || isStream(response) {
		return response, err
	}
	defer response.Body.Close()
	body := make([]byte, response.ContentLength)
	if _, err := io.ReadFull(response.Body, body); err != nil {
		return nil, fmt.Errorf("read the response: %w", err)
	}
	buffered := *response
	buffered.Body = io.NopCloser(bytes.NewReader(body))
	return &buffered, nil
}

func isStream(response *http.Response) bool {
	return strings.HasPrefix(strings.ToLower(response.Header.Get("Content-Type")), "text/event-stream")
}
