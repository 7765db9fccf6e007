package idemhttp

import (
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"math"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/idem/idem"
)

// Refusal is an answer that idem gives in place of the handler's.
type Refusal struct {
	Status int
	Code   idem.Code
	// Detail names the cause and the remedy.
	Detail string
	// Retry says whether sending the same request again can help. RetryAfter, unless it is zero, says how long to wait first.
	Retry      bool
	RetryAfter time.Duration
	// FirstStatus and Location describe the first response, for result-not-stored.
	FirstStatus int
	Location    string
}

// writeRefusal answers with a refusal, in the user's form if there is one.
func (g *Guard) writeRefusal(w http.ResponseWriter, r *http.Request, refusal Refusal) {
	refusal.setHeaders(w.Header())
	if g.options.Refuse != nil {
		g.options.Refuse(w, r, refusal)
		return
	}
	refusal.write(w, r.Header["Accept"])
}

// refusalFor turns an error into the refusal that answers it.
func (g *Guard) refusalFor(err error) Refusal {
	e, ok := errors.AsType[*idem.Error](err)
	if !ok { // the request's context ended while it waited
		e = idem.RetryLater(idem.ErrInProgress, "The first request with this key was still running.", nil)
	}
	refusal := Refusal{Status: g.status(e), Code: e.Code, Detail: e.Detail, Retry: e.Retry, RetryAfter: e.RetryAfter}
	if done, ok := errors.AsType[notStored](e.Err); ok {
		refusal.FirstStatus, refusal.Location = done.status, done.location
	}
	return refusal
}

func (g *Guard) status(e *idem.Error) int {
	switch e.Code {
	case idem.ErrKeyMissing, idem.ErrKeyInvalid, idem.ErrScopeMissing, idem.ErrTokenMissing, idem.ErrTokenInvalid, idem.ErrTokenExpired:
		return http.StatusBadRequest
	case idem.ErrBodyIncomplete:
		if errors.Is(e.Err, os.ErrDeadlineExceeded) {
			return http.StatusRequestTimeout
		}
		return http.StatusBadRequest
	case idem.ErrSignatureInvalid:
		return http.StatusUnauthorized
	case idem.ErrInProgress:
		return g.options.InProgressStatus
	case idem.ErrDuplicate, idem.ErrCallerMismatch, idem.ErrLockBusy:
		return http.StatusConflict
	case idem.ErrResultNotStored:
		return http.StatusGone
	case idem.ErrBodyTooLarge:
		return http.StatusRequestEntityTooLarge
	case idem.ErrKeyReused:
		return http.StatusUnprocessableEntity
	case idem.ErrUpstreamUnavailable:
		return http.StatusBadGateway
	case idem.ErrStoreUnavailable, idem.ErrOverloaded, idem.ErrRolledBack:
		return http.StatusServiceUnavailable
	case idem.ErrOutcomeUnknown:
		// Only the request that ran the handler has a cause. Its repeats get 500.
		if errors.Is(e.Err, idem.ErrRunTimeout) {
			return http.StatusGatewayTimeout
		} else if e.Err != nil {
			return http.StatusBadGateway
		}
	}
	return http.StatusInternalServerError
}

// setHeaders adds the headers that every rendering of a refusal carries.
func (r *Refusal) setHeaders(header http.Header) {
	header.Set(ErrorHeader, string(r.Code))
	header.Set(ShouldRetryHeader, strconv.FormatBool(r.Retry))
	header.Set("Cache-Control", "no-store")
	if r.RetryAfter > 0 {
		header.Set("Retry-After", strconv.Itoa(int(math.Ceil(r.RetryAfter.Seconds()))))
	}
	if r.Location != "" {
		header.Set("Location", r.Location)
	}
}

// problem is the document of RFC 9457.
type problem struct {
	Type   string    `json:"type"`
	Title  string    `json:"title"`
	Status int       `json:"status"`
	Code   idem.Code `json:"code"`
	Detail string    `json:"detail"`
	// Some SDKs take any JSON without an error member for a success, whatever its status.
	Error       idem.Code `json:"error"`
	FirstStatus int       `json:"first_status,omitempty"`
	Location    string    `json:"location,omitempty"`
}

const refusalPage = `<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<title>%[1]s</title>
<body style="font: 1rem/1.5 system-ui, sans-serif; max-width: 36rem; margin: 4rem auto; padding: 0 1rem">
<h1>%[1]s</h1><p>%[2]s</p><p><small>%[3]s</small></p>
</body></html>
`

// write renders the refusal as a problem document, or as a page for a browser.
func (r *Refusal) write(w http.ResponseWriter, accept []string) {
	title := http.StatusText(r.Status)
	var body []byte
	if wantsPage(accept) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		body = fmt.Appendf(nil, refusalPage, html.EscapeString(title), html.EscapeString(r.Detail), html.EscapeString(string(r.Code)))
	} else {
		w.Header().Set("Content-Type", "application/problem+json")
		body, _ = json.Marshal(problem{"about:blank", title, r.Status, r.Code, r.Detail, r.Code, r.FirstStatus, r.Location}) //nolint:errchkjson // only strings and numbers
		body = append(body, '\n')
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(r.Status)
	_, _ = w.Write(body) // the client has gone
}

// wantsPage reports whether the client is a browser. Browsers put HTML first in Accept, and API clients do not.
func wantsPage(accept []string) bool {
	return strings.HasPrefix(strings.ToLower(strings.TrimSpace(first(accept))), "text/html")
}

func (g *Guard) errDuplicate() *idem.Error {
	detail := "This request has already been handled, and was not run again."
	switch g.options.Strategy {
	case StrategyKey:
		detail += " Use a new key only for a new operation."
	case StrategyDigest:
		detail = "An identical request has been made recently, so this one was not run. Check whether the first took effect. " +
			"To do the same again on purpose, change something in the request, or wait."
	}
	return &idem.Error{Code: idem.ErrDuplicate, Detail: detail}
}

// reword rewrites the engine's refusals, which speak of keys, for the strategies whose callers send no key.
func (g *Guard) reword(err error) error {
	strategy := g.options.Strategy
	refusal, ok := errors.AsType[*idem.Error](err)
	if !ok || strategy == StrategyKey {
		return err
	}
	reworded := *refusal
	switch code := refusal.Code; {
	case strategy == StrategyDigest && (code == idem.ErrCallerMismatch || code == idem.ErrKeyReused):
		return g.errDuplicate()
	case code == idem.ErrCallerMismatch:
		reworded.Detail = "The first request of this kind came with other credentials or for another account, and may have succeeded. Look its result up."
	case code == idem.ErrKeyReused && strategy == StrategyToken:
		reworded.Detail = "This form has already been sent with other content. Check what became of that, and load the form afresh to send another."
	case code == idem.ErrKeyReused:
		reworded.Detail = "This id was first sent with different content. Repeat that request unchanged, or use a new id for a new one."
	case code == idem.ErrInProgress:
		reworded.Detail = "The first copy of this request is still being handled. Send it again shortly, unchanged."
	case code == idem.ErrOutcomeUnknown && !refusal.Retry:
		reworded.Detail = "This request was started but its outcome was not recorded, so it may or may not have taken effect. Find out before you try anew."
	}
	return &reworded
}
