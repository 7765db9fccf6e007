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
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/httpcore"
)

// Guard is the middleware. It is safe for concurrent use, and one can wrap many handlers.
type Guard struct {
	core    *httpcore.Core
	options Options
	log     *slog.Logger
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
	return newGuard(shared, engine.Logger(), options)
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
	return newGuard(g.core.Shared, g.log, options)
}

func newGuard(shared *httpcore.Shared, log *slog.Logger, options Options) (*Guard, error) {
	core, err := httpcore.New(shared, options.forCore())
	if err != nil {
		return nil, fmt.Errorf("idemhttp: %w", err)
	}
	return &Guard{core: core, options: options, log: log, issuer: sync.OnceValue(func() *httpcore.Core {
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
	return core.Validate()
}

// EffectivePolicy returns the Policy of valid options with their strategy's defaults filled in,
// as on an engine with the default policy. A field that stays zero is left to the engine.
func (o Options) EffectivePolicy() idem.Policy {
	return o.forCore().WithDefaults(idem.DefaultPolicy()).Policy
}

func (o Options) forCore() httpcore.Options {
	core := httpcore.Options{
		Strategy: httpcore.Strategy(o.Strategy), KeyHeader: o.KeyHeader, Required: o.Required,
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

// scratch is what one request needs and its handler never sees, so it can be reused.
type scratch struct {
	view     view
	exchange httpcore.Exchange
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (s *scratch) release() {
	s.view = view{}
	scratches.Put(s)
}

// Wrap guards next. It has the shape that routers take as middleware.
func (g *Guard) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if httpcore.IsSafe(r.Method) {
			next.ServeHTTP(w, r)
			return
		}
		s, _ := scratches.Get().(*scratch)
		s.view = view{w: w, r: r, options: &g.options}
		defer s.release()
		if s.exchange.Protects(g.core, &s.view) {
			g.protect(&s.exchange, w, r, next)
		} else {
			passUnprotected(w, r, next)
		}
	})
}

func (g *Guard) protect(x *httpcore.Exchange, w http.ResponseWriter, r *http.Request, next http.Handler) {
	defer x.Close()
	action, err := x.Begin()
	for action == httpcore.Run {
		if err = g.run(x, w, r, next); !errors.Is(err, errAgain) {
			break
		}
		action, err = x.Again()
	}
	switch action {
	case httpcore.Replay:
		limitSlowClient(w, r, x.ReplaySize())
		err = x.Replay(w)
	case httpcore.Pass:
		var inner heldRequest
		defer inner.end(r)
		next.ServeHTTP(w, inner.start(r.Context(), r, x.Body()))
	case httpcore.Run, httpcore.Refuse:
	}
	switch {
	case err == nil:
	case errors.Is(err, httpcore.ErrCutOff):
		panic(http.ErrAbortHandler)
	default:
		g.write(w, r, x.Refusal(err))
	}
}

// passUnprotected keeps the release header, which is meant for the guard, from the client.
func passUnprotected(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if idem.Attempt(r.Context()) > 0 { // a guard further out is waiting for it
		next.ServeHTTP(w, r)
		return
	}
	serveWithHeaderHook(w, r, next, func(header http.Header) { delete(header, httpcore.ReleaseHeader) })
}

// Refuse answers a request in the form of the guard's own refusals, as a proxy
// does when its upstream is unavailable. It does not free the key: see [idem.MarkRetryable].
func (g *Guard) Refuse(w http.ResponseWriter, r *http.Request, refusal *idem.Error) {
	g.write(w, r, g.core.Refusal(refusal))
}

func (g *Guard) write(w http.ResponseWriter, r *http.Request, refusal httpcore.Refusal) {
	refusal.SetHeaders(w.Header())
	if g.options.Refuse != nil {
		g.options.Refuse(w, r, Refusal(refusal))
		return
	}
	refusal.Write(w, r.Header["Accept"])
}
