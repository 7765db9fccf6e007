package idemhttp

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"slices"
	"time"

	"github.com/idem/idem/caller"
	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/wire"
)

// A browser sees only the answer to its last click, so the replay for a double click must set the first
// response's cookies. Any other replay must not set them: it would sign in a shopper who has logged out,
// overwrite a newer session, or give the session to whoever has the token.
//
// A stored response that sets cookies therefore ends in a mark, which says which browser got the cookies, and when.
const (
	browserHashSize = 16
	cookieMarkSize  = browserHashSize + 8 // and the time

	// doubleClickTime is how long after the first response a second click may arrive. That click was
	// made before the response reached the browser, so the time has to cover only the network.
	doubleClickTime = 5 * time.Second
	// cookielessClickTime replaces doubleClickTime for a browser that has no cookies. Such a browser looks the
	// same again once its user has logged out, so only the time tells a double click from a later request.
	cookielessClickTime = 2 * time.Second
)

// browser is what a request shows of the browser that sent it. It is noted only on routes that store cookies.
type browser struct {
	// traits are the cookies that identify it, and for a form also its User-Agent.
	traits     []byte
	hasCookies bool
	arrivedAt  time.Time
}

// noteBrowser fills in x.browser. It is called before the handler runs, because the handler may change the request's headers.
func (x *exchange) noteBrowser() {
	b, options := &x.browser, &x.guard.options
	if !options.StoreCookies {
		return
	}
	b.traits = x.headers.caller.Append(b.traits[:0], caller.Cookie)
	b.hasCookies, b.arrivedAt = len(b.traits) > 0, time.Now()
	if options.Strategy == StrategyToken {
		b.traits = wire.Append(b.traits, first(x.req.Header("User-Agent")))
	}
}

// hashBrowser returns a hash of the browser's traits. It is salted with the key, so that records do not show which of them share a session.
func (x *exchange) hashBrowser() []byte {
	sum := sha256.Sum256(append(wire.Append(nil, x.request.Key), x.browser.traits...))
	return sum[:browserHashSize]
}

func isSetCookie(name string) bool {
	return httpsyntax.IsNamed(name, "Set-Cookie") || httpsyntax.IsNamed(name, "Set-Cookie2")
}

// markCookies ends a complete stored response with the mark, if the response sets cookies.
func (x *exchange) markCookies(result []byte) []byte {
	if !x.guard.options.StoreCookies || !slices.ContainsFunc(x.fields, func(field adapter.Field) bool { return isSetCookie(field.Name) }) {
		return result
	}
	result[0] = resultWithCookies
	return binary.BigEndian.AppendUint64(append(result, x.hashBrowser()...), uint64(time.Now().UnixMilli()))
}

// withholdCookies takes the cookies out of a stored response, unless they are for the sender of this request.
func (x *exchange) withholdCookies(stored *storedResponse) {
	if !x.mayHaveCookies(stored.cookieMark) {
		stored.headers, stored.trailers = withoutCookies(stored.headers), withoutCookies(stored.trailers)
	}
}

// mayHaveCookies reports whether this request gets the cookies of a response with this mark.
// The mark is nil for a response of format 1, and for one that an operator or a recover hook gave.
func (x *exchange) mayHaveCookies(mark []byte) bool {
	// Only the client knows its key. So a retry with that key, however late, means that the client never got the response.
	isRetry := x.guard.options.Strategy == StrategyKey
	if mark == nil {
		return isRetry
	}
	if !x.guard.options.StoreCookies || subtle.ConstantTimeCompare(mark[:browserHashSize], x.hashBrowser()) != 1 {
		return false
	}
	limit := cookielessClickTime
	if x.browser.hasCookies {
		limit = doubleClickTime
	}
	answeredAt := time.UnixMilli(int64(binary.BigEndian.Uint64(mark[browserHashSize:])))
	return isRetry || x.browser.arrivedAt.Sub(answeredAt) <= limit
}

// withoutCookies returns stored fields without those that set cookies. It copies them only if there is such a field.
func withoutCookies(block []byte) []byte {
	for reader := wire.NewReader(block); len(reader.Rest()) > 0; {
		start := len(block) - len(reader.Rest())
		name, count := reader.Bytes(), reader.Uint()
		for i := uint64(0); i < count>>1 && reader.OK(); i++ {
			reader.Bytes()
		}
		if isSetCookie(string(name)) {
			block = slices.Concat(block[:start], reader.Rest())
		}
	}
	return block
}
