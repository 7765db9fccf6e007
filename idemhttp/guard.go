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
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/httpcore"
	"github.com/idem/idem/internal/httpguard"
)

// Guard is the middleware. It is safe for concurrent use, and one can wrap many handlers.
type Guard struct {
	guard   httpguard.Guard
	options Options
	// issuer is the core as it would be with the token strategy.
	issuer func() *httpcore.Core
}

// New returns a guard that keeps its records through engine.
func New(engine *idem.Engine, options Options) (*Guard, error) {
	buffers := options.Buffers
	shared, err := httpcore.NewShared(engine, buffers.MaxMemoryBytes, buffers.MaxSpoolBytes, buffers.SpoolDir)
	if err != nil {
		return nil, fmt.Errorf("idemhttp: %w", err)
	}
	return newGuard(shared, options, Options{})
}

// With returns a guard for routes that need other options. change gets a copy of this guard's.
func (g *Guard) With(change func(*Options)) (*Guard, error) {
	options := g.options
	for _, list := range []*[]string{
		&options.ScopeFrom, &options.Credentials, &options.Labels, &options.Ignore, &options.ID, &options.Lock.From,
		&options.Webhook.Secrets, &options.Webhook.PublicKeys, &options.JWT.PublicKeys, &options.JWT.Secrets, &options.JWT.Audience,
	} {
		*list = slices.Clone(*list)
	}
	if change(&options); options.Buffers != g.options.Buffers {
		return nil, errors.New("idemhttp: With cannot change Buffers, which all routes share: set them in New")
	}
	if options.Strategy == StrategyWebhook && g.options.Strategy != StrategyWebhook {
		options.dropInherited(&g.options)
	}
	return newGuard(g.guard.Core.Shared, options, g.options)
}

func newGuard(shared *httpcore.Shared, options, inherited Options) (*Guard, error) {
	core, err := httpcore.New(shared, options.forCore())
	if err == nil {
		err = options.checkUsed(inherited)
	}
	if err != nil {
		return nil, fmt.Errorf("idemhttp: %w", err)
	}
	guard := httpguard.Guard{Core: core, Scope: options.Scope, LockName: options.Lock.Name, Verify: options.Webhook.Verify}
	if options.Refuse != nil {
		guard.Render = func(w http.ResponseWriter, r *http.Request, refusal httpcore.Refusal) {
			options.Refuse(w, r, Refusal(refusal))
		}
	}
	return &Guard{guard: guard, options: options, issuer: sync.OnceValue(func() *httpcore.Core {
		forTokens := options.forCore()
		forTokens.Strategy, forTokens.ID, forTokens.Webhook = httpcore.Token, nil, httpcore.WebhookOptions{}
		forTokens.Lock = httpcore.Lock{}
		issuer, _ := httpcore.New(shared, forTokens) // valid, since the others were
		return issuer
	})}, nil
}

// Validate returns the error that [New] would find in the options, other than in Buffers.
func (o Options) Validate() error {
	core := o.forCore()
	return cmp.Or(core.Validate(), o.checkUsed(Options{}))
}

func (o Options) checkUsed(inherited Options) error {
	own, theirs := o.forCore(), inherited.forCore()
	return own.CheckUsed(&theirs)
}

// EffectivePolicy returns the Policy of valid options with their strategy's defaults filled in,
// as on an engine with the default policy. A field that stays zero is left to the engine.
func (o Options) EffectivePolicy() idem.Policy {
	return o.forCore().WithDefaults(idem.DefaultPolicy()).Policy
}

func (o Options) forCore() httpcore.Options {
	core := httpcore.Options{
		Route: o.Route, Strategy: httpcore.Strategy(o.Strategy), KeyHeader: o.KeyHeader, Required: o.Required,
		ID: o.ID, TokenLifetime: o.TokenLifetime, Webhook: o.Webhook.forCore(), JWT: httpcore.JWT(o.JWT),
		ScopeFunc: o.Scope != nil, ScopeFrom: o.ScopeFrom, ScopeTrusted: o.ScopeTrusted,
		Credentials: o.Credentials, Labels: o.Labels, Ignore: o.Ignore, CompareBytes: o.CompareBytes,
		RejectDuplicates: o.RejectDuplicates, ReplayDuplicates: o.ReplayDuplicates,
		StoreCookies: o.StoreCookies, InProgressStatus: o.InProgressStatus,
		MaxRequestBytes: o.MaxRequestBytes, MaxResponseBytes: o.MaxResponseBytes, BodyTimeout: o.BodyTimeout,
		Policy: o.Policy, Lock: httpcore.Lock{Locker: o.Lock.Locker, From: o.Lock.From, NameFunc: o.Lock.Name != nil},
	}
	if o.Outcome != nil {
		core.Outcome = func(response httpcore.Response) httpcore.Outcome {
			return httpcore.Outcome(o.Outcome(Response(response)))
		}
	}
	if o.Recover != nil {
		core.Recover = func(ctx context.Context, info idem.Info) (httpcore.Response, idem.Verdict, error) {
			response, verdict, err := o.Recover(ctx, info)
			return httpcore.Response(response), verdict, err
		}
	}
	return core
}

// Wrap guards next. It has the shape that routers take as middleware.
func (g *Guard) Wrap(next http.Handler) http.Handler {
	var chain httpguard.Chain = httpguard.Handler{Handler: next}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case httpcore.IsSafe(r.Method):
			next.ServeHTTP(w, r)
		case g.guard.Protect(w, r, chain):
		case httpguard.DropsRelease(r.Context()):
			httpguard.ServeWithHeaderHook(w, r, next, func(header http.Header) { delete(header, httpcore.ReleaseHeader) })
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// Refuse answers a request in the form of the guard's own refusals, as a proxy
// does when its upstream is unavailable. It does not free the key: see [idem.MarkRetryable].
func (g *Guard) Refuse(w http.ResponseWriter, r *http.Request, refusal *idem.Error) {
	g.guard.Refuse(w, r, g.guard.Core.Refusal(refusal))
}

// ForAdapter is what idemgin, idemecho and idemfiber build on. Other programs have no use for it.
func (g *Guard) ForAdapter() *httpguard.Guard { return &g.guard }
