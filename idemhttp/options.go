package idemhttp

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/httpsyntax"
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
	// ScopeTrusted says that a client cannot forge ScopeFrom, because a proxy or middleware
	// in front of the guard sets it. The scope then replaces the check of Credentials.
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
	// CompareBytes compares the query and body byte for byte. Default: they are parsed first,
	// so that white space and the order of JSON members or form fields do not count.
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

	// Lock makes different requests about one thing, such as one product's stock, run one at a time. Default: no lock.
	Lock Lock

	// Policy overrides the engine's.
	Policy idem.Policy
	// Outcome says what a response means for its record, for APIs whose status does not tell. Default: [ByStatus].
	Outcome func(Response) Outcome
	// Recover is asked about a record whose outcome is unknown. Default: it stays unknown.
	Recover idem.RecoverFunc[Response]
	// Refuse writes a refusal's status and body; its headers are already set.
	// Default: a problem document of RFC 9457, or a small page for a browser.
	Refuse func(http.ResponseWriter, *http.Request, Refusal)

	// Buffers are shared with the guards that [Guard.With] derives, which cannot change them.
	Buffers Buffers
}

// Buffers limit what all protected requests together may hold. A body that does not fit in memory goes to disk.
// When the disk's limit is reached too, clients that have stalled are cut off, and if that frees too little,
// large requests are refused as overloaded. Bodies of up to 16 KiB are never counted or refused.
type Buffers struct {
	// MaxMemoryBytes limits the request and response bodies in memory. Default: 256 MiB, and at most an eighth of GOMEMLIMIT.
	MaxMemoryBytes int64
	// MaxSpoolBytes limits the bodies on disk, where requests over 1 MiB always go. Default: 4 GiB.
	// The responses of work that has already run may use up to four times as much.
	MaxSpoolBytes int64
	// SpoolDir is the directory for bodies on disk. Default: os.TempDir().
	SpoolDir string
}

// maxResponseLimit keeps a stored response within what every store takes in one value.
const maxResponseLimit = 64 << 20

// DefaultCredentials returns what an empty Options.Credentials stands for: the headers Authorization,
// Cookie, X-API-Key, Api-Key and X-Auth-Token, and the client certificate.
func DefaultCredentials() []string {
	// Tokens and records of format 1 are bound to these sources in this order, so the list must not change.
	return []string{"header:Authorization", "header:Cookie", "header:X-Api-Key", "header:Api-Key", "header:X-Auth-Token", "tls:client-certificate"}
}

// withDefaults returns valid options with their defaults filled in, for an engine with this policy.
func (o Options) withDefaults(engine idem.Policy) Options {
	o.Strategy = cmp.Or(o.Strategy, StrategyKey)
	o.KeyHeader = http.CanonicalHeaderKey(cmp.Or(o.KeyHeader, DefaultKeyHeader))
	o.InProgressStatus = cmp.Or(o.InProgressStatus, http.StatusConflict)
	o.MaxRequestBytes = cmp.Or(o.MaxRequestBytes, 64<<20)
	o.MaxResponseBytes = cmp.Or(o.MaxResponseBytes, 4<<20)
	o.BodyTimeout = cmp.Or(o.BodyTimeout, time.Minute)
	o.TokenLifetime = cmp.Or(o.TokenLifetime, 10*time.Minute)
	o.JWT.From = cmp.Or(o.JWT.From, "header:Authorization")
	if len(o.Credentials) == 0 {
		o.Credentials = DefaultCredentials()
	}
	o.applyStrategy(engine)
	return o
}

// TrustsScope reports whether the scope alone proves who the caller is. It does not if a client can choose any part of it.
func (o Options) TrustsScope() bool {
	scope, _ := httpsyntax.ParseSources(o.ScopeFrom)
	return o.Scope != nil || o.ScopeTrusted || len(scope) > 0 && !slices.ContainsFunc(scope, func(s httpsyntax.Source) bool { return s.Kind != "jwt" })
}

// EffectivePolicy returns the Policy of valid options with their strategy's defaults filled in,
// as on an engine with the default policy. A field that stays zero is left to the engine.
func (o Options) EffectivePolicy() idem.Policy {
	return o.withDefaults(idem.DefaultPolicy()).Policy
}
