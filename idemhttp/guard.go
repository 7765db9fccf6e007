// Package idemhttp guards net/http handlers: a request that carries an
// Idempotency-Key runs once, and its repeats get the first response. For callers
// that send no key there are [Guard.Token], [Guard.Digest], [Guard.Resource] and [Guard.Webhook].
//
// The handler's context does not end when the client hangs up. It ends at the
// run timeout, or when the lease is lost. A handler that has done nothing can
// say so with [idem.MarkRetryable]. A panic is logged and answered with 502, and
// leaves the record unknown.
package idemhttp

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/caller"
	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/internal/verify/jwtauth"
	"github.com/idem/idem/internal/verify/webhook"
	"github.com/idem/idem/lock"
)

// The headers that idem reads and writes.
const (
	// DefaultKeyHeader carries the key, unless Options.KeyHeader names another header.
	DefaultKeyHeader = "Idempotency-Key"
	// ReplayedHeader is "true" on a replay.
	ReplayedHeader = "Idempotent-Replayed"
	// ReleaseHeader, set to "true" by a handler, says that nothing happened and frees the key. No client sees it.
	ReleaseHeader = "Idempotency-Release"
	// ErrorHeader has the code of a refusal.
	ErrorHeader = "Idempotency-Error"
	// ShouldRetryHeader says whether sending the same request again can help.
	ShouldRetryHeader = "X-Should-Retry"
)

// Guard is the middleware. It is safe for concurrent use, and one Guard can wrap many handlers.
type Guard struct {
	*sharedState
	// given are the options as the user gave them. In options the defaults are filled in.
	given, options Options
	// issuer returns a copy of this guard with the token strategy, which issues its tokens.
	issuer func() *Guard

	watched       [watchedCount]string
	callerRule    caller.Rule
	scope         []httpsyntax.Source
	credentials   []httpsyntax.Source
	labels        []httpsyntax.Source
	id            []httpsyntax.Source
	trusted       bool
	secretScope   bool
	secretID      bool
	fingerprinter *fingerprint.Fingerprinter
	recover       idem.RecoverFunc[[]byte]
	nonce         [12]byte // keeps this guard's entries in the cache of recent requests apart from other guards'

	locker        *lock.Locker // nil for a route without a lock
	lockFrom      []httpsyntax.Source
	lockedTimeout time.Duration

	jwt      *jwtauth.Verifier
	jwtFrom  httpsyntax.Source
	sender   *webhook.Sender
	idFields []string          // the parts of the id that are among the sender's signed fields
	verifier *webhook.Verifier // nil if Webhook.Verify or the upstream verifies
}

// New returns a guard that keeps its records through engine.
func New(engine *idem.Engine, options Options) (*Guard, error) {
	shared, err := newSharedState(engine, options.Buffers)
	if err != nil {
		return nil, fmt.Errorf("idemhttp: %w", err)
	}
	return newGuard(shared, options, &Options{})
}

// With returns a guard for routes that need other options. The function change gets a copy of this guard's options to edit.
func (g *Guard) With(change func(*Options)) (*Guard, error) {
	options := g.given
	for _, list := range []*[]string{
		&options.ScopeFrom, &options.Credentials, &options.Labels, &options.Ignore, &options.ID, &options.Lock.From,
		&options.Webhook.Secrets, &options.Webhook.PublicKeys, &options.JWT.PublicKeys, &options.JWT.Secrets, &options.JWT.Audience,
	} {
		*list = slices.Clone(*list)
	}
	change(&options)
	if options.Buffers != g.given.Buffers {
		return nil, errors.New("idemhttp: With cannot change Buffers, which all routes share: set them in New")
	}
	if options.Strategy == StrategyWebhook && g.given.Strategy != StrategyWebhook {
		options.dropInherited(&g.given)
	}
	return newGuard(g.sharedState, options, &g.given)
}

// newGuard checks the options and builds a guard. An option that has no effect is an error, unless it was inherited.
func newGuard(shared *sharedState, options Options, inherited *Options) (*Guard, error) {
	if err := options.validate(inherited); err != nil {
		return nil, fmt.Errorf("idemhttp: %w", err)
	}
	g := &Guard{sharedState: shared, given: options, options: options.withDefaults(shared.engine.Policy())}
	g.prepare()
	if err := g.setUpLock(); err != nil {
		return nil, fmt.Errorf("idemhttp: %w", err)
	}
	g.issuer = sync.OnceValue(g.newIssuer)
	return g, nil
}

// prepare parses valid options once, so that requests need not.
func (g *Guard) prepare() {
	options := &g.options
	// None of these can fail, because validate has tried them.
	g.credentials, _ = httpsyntax.ParseSources(options.Credentials)
	g.scope, _ = httpsyntax.ParseSources(options.ScopeFrom)
	g.labels, _ = httpsyntax.ParseSources(options.Labels)
	g.id, _ = httpsyntax.ParseSources(options.ID)
	g.jwtFrom, _ = httpsyntax.ParseSource(options.JWT.From)
	g.jwt, _ = options.JWT.verifier(g.keySet(options.JWT.KeySetURL))
	g.verifier, _ = options.Webhook.verifier()
	g.sender = webhook.Find(string(options.Webhook.Sender))
	for _, source := range g.id {
		if source.Kind == g.sender.FieldKind {
			g.idFields = append(g.idFields, source.Field())
		}
	}
	rules, _ := options.fingerprintRules()
	g.fingerprinter = fingerprint.New(rules)

	g.secretScope, g.secretID = slices.ContainsFunc(g.scope, g.isSecret), slices.ContainsFunc(g.id, g.isSecretID)
	g.trusted = options.TrustsScope() && options.Strategy != StrategyWebhook // a webhook is bound to no caller
	g.callerRule = newCallerRule(options.KeyHeader, g.credentials)
	if options.Strategy == StrategyToken { // cookies often change between loading a form and sending it
		g.credentials = slices.DeleteFunc(g.credentials, httpsyntax.Source.IsCookie)
	}
	g.watched = [...]string{keyLines: options.KeyHeader, contentTypeLines: "Content-Type", contentEncodingLines: contentEncoding}
	_, _ = rand.Read(g.nonce[:]) // never fails
	if options.Recover != nil {
		g.recover = g.askHook
	}
}

// Wrap guards next. It has the shape that routers take as middleware.
func (g *Guard) Wrap(next http.Handler) http.Handler {
	var chain adapter.Chain = handlerChain{next}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if httpsyntax.IsSafe(r.Method) {
			next.ServeHTTP(w, r)
			return
		}
		protected := adapterGuard{g}.Protect(w, r, chain)
		if !protected {
			g.pass(w, r, next)
		}
	})
}

// pass calls the handler for a write that is not protected.
func (g *Guard) pass(w http.ResponseWriter, r *http.Request, next http.Handler) {
	ctx, end := g.engine.WithoutRecord(r.Context())
	if end != nil {
		defer end()
		r = r.WithContext(ctx)
	}
	if adapter.DropsRelease(ctx) {
		serveWithHeaderHook(w, r, next, func(header http.Header) { delete(header, ReleaseHeader) })
	} else {
		next.ServeHTTP(w, r)
	}
}

// Refuse answers a request in the form of the guard's own refusals. A handler can use it when, for example, it could not get a lock.
//
// A refusal that invites a retry is not a result. Inside a guard it is not stored, and the retry runs the handler again,
// after any steps that it has finished. So give such a refusal only while the handler has done nothing outside its steps.
func (g *Guard) Refuse(w http.ResponseWriter, r *http.Request, refusal *idem.Error) {
	g.writeRefusal(w, r, g.refusalFor(refusal))
}

// ForAdapter returns the guard as an adapter for a web framework needs it. See package adapter.
func (g *Guard) ForAdapter() adapter.Guard { return adapterGuard{g} }
