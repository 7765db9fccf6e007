package idemhttp

import (
	"fmt"
	"net/http"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/httpcore"
	"github.com/idem/idem/lock"
)

// Options configure a [Guard]. The zero value is the safe default. An option that the strategy has no
// use for, such as Required with [StrategyToken], is an error, unless [Guard.With] has only inherited it.
//
// A source names a place in the request: "header:NAME", "query:NAME",
// "cookie:NAME", "path:NAME", "form:NAME", "json:a.b", "xml:a.b", "jwt:CLAIM" or
// "tls:client-certificate".
type Options struct {
	// Strategy says what makes two requests the same. Default: [StrategyKey].
	Strategy Strategy
	// KeyHeader carries the key. Default: Idempotency-Key.
	KeyHeader string
	// Required refuses a POST or PATCH that has no key. It also refuses a PUT, a DELETE or another write whose
	// route names that method, as "DELETE /orders/{id}" does, in the router or in Route. Default: such a request passes, unprotected.
	Required bool
	// ID names the sources of a resource's id, or of a webhook's event id. Each must have one value.
	ID []string
	// TokenLifetime is how soon a token must first be used. Default: 10 min.
	TokenLifetime time.Duration
	// Webhook says who sends the deliveries, and how they are verified.
	Webhook Webhook

	// Scope returns the authenticated caller, such as a user id, so the guard
	// must stand behind the authentication. Each caller gets its own keys, and
	// may retry with a refreshed token. An empty scope is refused. The scope is
	// stored as it is: do not return a secret.
	Scope func(*http.Request) string
	// ScopeFrom takes the scope from these sources instead. Each must have one value.
	ScopeFrom []string
	// ScopeTrusted says that a client cannot forge ScopeFrom, because something
	// in front sets it. The scope then replaces the check of Credentials.
	ScopeTrusted bool
	// Credentials are further sources that a repeat must share with the first request. Unless the scope is
	// trusted, a repeat must always share the client certificate and every header whose name says credential,
	// tenant or account: see package caller. The list narrows only the cookies: with "cookie:sid", a request
	// that has that cookie is bound to no other. Default: [DefaultCredentials].
	Credentials []string
	// JWT says how the token behind a "jwt:" source is verified. A scope of such sources alone is trusted.
	JWT JWT
	// Labels are sources whose values are kept in the record, for operators.
	Labels []string
	// Route names the route in metrics and traces. Default: the pattern that the router has matched, or else "default".
	Route string

	// Ignore names fields that may differ between repeats: "json:a.b", "form:NAME" or "query:NAME".
	Ignore []string
	// CompareBytes compares the query and body byte for byte. Default: by meaning.
	CompareBytes bool

	// RejectDuplicates answers a repeat with 409 duplicate. ReplayDuplicates answers it
	// with a replay. Default: a replay, except under [StrategyDigest].
	RejectDuplicates, ReplayDuplicates bool
	// StoreCookies keeps Set-Cookie, as [StrategyToken] always does, and replays it to a repeat that has the first
	// request's cookies. Under every strategy but [StrategyKey], the repeat must also come as soon as a double
	// click does. Default: only the first request gets the cookies.
	StoreCookies bool
	// InProgressStatus is the status of the in-progress refusal. Default: 409.
	InProgressStatus int

	// MaxRequestBytes limits a protected request's body. Default: 64 MiB.
	MaxRequestBytes int64
	// MaxResponseBytes limits the body that is kept for replay. Default: 4 MiB; at most 64 MiB.
	MaxResponseBytes int64
	// BodyTimeout is the time for a protected request's body to arrive, unless
	// the server has a ReadTimeout. Default: 60 s.
	BodyTimeout time.Duration

	// Lock makes different requests about one thing take turns. Default: none.
	Lock Lock

	// Policy overrides the engine's.
	Policy idem.Policy
	// Outcome says what a response means, for APIs whose status does not. Default: [ByStatus].
	Outcome func(Response) Outcome
	// Recover is asked about a record whose outcome is unknown. Default: it stays unknown.
	Recover idem.RecoverFunc[Response]
	// Refuse writes a refusal's status and body; its headers are already set.
	// Default: a problem document of RFC 9457, or a small page for a browser.
	Refuse func(http.ResponseWriter, *http.Request, Refusal)

	// Buffers are shared with the guards that [Guard.With] derives, which cannot change them.
	Buffers Buffers
}

// Lock names the lock that a request holds while its handler runs. It is taken after the claim, so a replay does
// not wait for it, and also for a request without a key. GET and the other safe methods take none.
// The handler finds the fencing token with [lock.Token].
type Lock struct {
	// Locker has the locks. The guard's Policy.Wait and Policy.Lease, if set, override its own.
	Locker *lock.Locker
	// From takes the name from these sources, such as "path:sku". Each must have one value.
	From []string
	// Name returns the name instead. It must not read the body. An empty name is refused.
	Name func(*http.Request) string
}

// JWT says where a request's JSON Web Token is, and which ones are valid.
type JWT struct {
	// KeySetURL is the issuer's JWKS. It is fetched when first needed, every
	// 10 minutes while in use, and when a token names a key that it lacks.
	KeySetURL string
	// PublicKeys are PEM keys or certificates.
	PublicKeys []string
	// Secrets are for HS256 and its kin, and have at least as many bytes as the hash.
	Secrets []string
	// Issuer, if set, must be the token's.
	Issuer string
	// Audience must share a name with the token's. Default: the token must name none.
	Audience []string
	// From is "header:NAME" or "cookie:NAME". Default: the Authorization header, with or without "Bearer".
	From string
}

// Buffers limit what all protected requests together may hold. A body that does not fit in memory goes to disk.
// When the disk's limit is reached too, clients that have stalled are cut off, and if that does not make room,
// large requests are refused as overloaded. Bodies of up to 16 KiB are never counted or refused.
type Buffers struct {
	// MaxMemoryBytes limits the request and response bodies in memory. Default: 256 MiB, and at most an eighth of GOMEMLIMIT.
	MaxMemoryBytes int64
	// MaxSpoolBytes limits the bodies on disk, where requests over 1 MiB always go. Default: 4 GiB.
	// First responses, whose work has run, may take it to four times that.
	MaxSpoolBytes int64
	// SpoolDir is where they go. Default: os.TempDir().
	SpoolDir string
}

// DefaultCredentials returns the headers Authorization, Cookie, X-API-Key,
// Api-Key and X-Auth-Token, and the client certificate, as sources.
func DefaultCredentials() []string { return httpcore.DefaultCredentials() }

// Response is a handler's answer.
type Response struct {
	Status int
	Header http.Header
	// Body reaches Options.Outcome uncompressed, or nil if it is too large to keep.
	Body []byte
}

// Outcome is what a response means for its record.
type Outcome int

const (
	// ByStatus releases on 401, 403, 408, 425, 429, and 503 with Retry-After. It
	// leaves 502 and 504 unknown, gives other server errors to the failure
	// policy, and stores the rest. Under every strategy but key, any 4xx releases.
	ByStatus = Outcome(httpcore.ByStatus)
	// Store keeps the response and replays it.
	Store = Outcome(httpcore.Store)
	// Release frees the key, because nothing happened.
	Release = Outcome(httpcore.Release)
	// Unknown passes the response on, and leaves the record unknown.
	Unknown = Outcome(httpcore.Unknown)
)

// OutcomeByCode returns an Options.Outcome for APIs that answer 200 with a code
// of their own. It reads the code from the response, as "json:a.b" or
// "header:NAME". Codes that are not listed go by status.
func OutcomeByCode(from string, release, unknown []string) (func(Response) Outcome, error) {
	judge, err := httpcore.OutcomeByCode(from, release, unknown)
	if err != nil {
		return nil, fmt.Errorf("idemhttp: %w", err)
	}
	return func(response Response) Outcome { return Outcome(judge(httpcore.Response(response))) }, nil
}

// Refusal is an answer that idem gives in place of the handler's.
type Refusal struct {
	Status int
	Code   idem.Code
	// Detail names the cause and the remedy.
	Detail string
	// Retry says whether sending the same request again can help, and RetryAfter, unless zero, when.
	Retry      bool
	RetryAfter time.Duration
	// FirstStatus and Location describe the first response, for result-not-stored.
	FirstStatus int
	Location    string
}
