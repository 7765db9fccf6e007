package idemclient

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/idem/idem/backoff"
)

// judge decides whether to retry after an attempt, and after what pause.
func (t *Transport) judge(r *http.Request, response *http.Response, err error, attempt int) (pause time.Duration, retry bool) {
	ctx := r.Context()
	if ctx.Err() != nil || err != nil && !isTemporary(err) || err == nil && !invitesRetry(response) {
		return 0, false
	}
	pause = t.pauses().Pause(attempt)
	if err == nil {
		asked := retryAfter(response.Header.Get("Retry-After"))
		if asked > cmp.Or(t.MaxRetryAfter, 2*time.Minute) {
			return 0, false
		} else if asked > 0 { // wait at least that long, and a random bit more, so that callers do not return together
			pause = max(pause, asked+rand.N(asked/4+1))
		}
	}
	deadline, limited := ctx.Deadline()
	return pause, !limited || time.Until(deadline) > pause
}

func (t *Transport) pauses() backoff.Exponential {
	return backoff.Exponential{First: cmp.Or(t.Backoff, 250*time.Millisecond), Longest: cmp.Or(t.MaxBackoff, 10*time.Second), Jitter: 0.5}
}

// isTemporary reports whether the next attempt may succeed. It lists the permanent failures and takes all
// others for temporary, since transports report a lost connection in more ways than can be listed.
func isTemporary(err error) bool {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return false
	} else if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
		return false
	} else if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return !lookup.IsNotFound
	} else if _, onTheWire := errors.AsType[net.Error](err); onTheWire || errors.Is(err, io.EOF) {
		return true
	}
	// net/http has no error types for a malformed request, so only the text tells.
	text := err.Error()
	return !strings.HasPrefix(text, "unsupported protocol scheme") && !strings.HasPrefix(text, "net/http: invalid") && !strings.HasPrefix(text, "http: no Host")
}

func invitesRetry(response *http.Response) bool {
	header, status := response.Header, response.StatusCode
	if advice, err := strconv.ParseBool(cmp.Or(header.Get("X-Should-Retry"), header.Get("Stripe-Should-Retry"))); err == nil {
		return advice && status >= http.StatusBadRequest
	}
	switch status {
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return true
	case http.StatusConflict: // a 409 without Retry-After comes from the application, and is final
		return header.Get("Retry-After") != ""
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return false
	}
	return status >= http.StatusInternalServerError && header.Get("Idempotent-Replayed") != "true"
}

// retryAfter parses a Retry-After header, which has seconds or a date. It returns zero for anything else.
func retryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds >= 0 {
		return time.Duration(min(seconds, 1e9) * float64(time.Second))
	} else if at, err := http.ParseTime(value); err == nil {
		return max(time.Until(at), 0)
	}
	return 0
}
