package idemhttp

import (
	"github.com/idem/idem/internal/httpcore"
)

// Strategy says what makes two requests the same. The methods of [Guard] with these names explain each.
type Strategy string

const (
	// StrategyKey goes by the Idempotency-Key header.
	StrategyKey = Strategy(httpcore.Key)
	// StrategyToken goes by a one-time token.
	StrategyToken = Strategy(httpcore.Token)
	// StrategyDigest goes by the caller and the request's content.
	StrategyDigest = Strategy(httpcore.Digest)
	// StrategyResource goes by the path and an id in the request.
	StrategyResource = Strategy(httpcore.Resource)
	// StrategyWebhook goes by the path and the sender's event id.
	StrategyWebhook = Strategy(httpcore.Webhook)
	// StrategyOff lets every request pass.
	StrategyOff = Strategy(httpcore.Off)
)

// Token returns a guard for forms. Each request must bring a token from [Guard.IssueToken] or
// [Guard.TokenHandler], which is spent once across all routes. A repeat gets the replay, and only
// the same browser's double click also gets its cookies. A 4xx leaves the token unspent, so that a corrected form goes through.
func (g *Guard) Token() *Guard { return g.derive(StrategyToken, func(*Options) {}) }

// Digest returns a guard for clients that cannot be changed. For an hour, a request that is the same
// as an earlier one in its scope, but for the ignored fields, gets 409 duplicate. A 4xx frees it.
//
// It panics if the guard has no scope, or a field is malformed. [Guard.With] returns that error instead.
func (g *Guard) Digest(ignore ...string) *Guard {
	return g.derive(StrategyDigest, func(o *Options) { o.Ignore = append(o.Ignore, ignore...) })
}

// Resource returns a guard for requests that carry their own id, such as "json:order_id". For 30
// days a repeat gets the first body, with 200 for a first 201. A 4xx frees the id.
//
// It panics if a source is malformed. [Guard.With] returns that error instead.
func (g *Guard) Resource(id ...string) *Guard {
	return g.derive(StrategyResource, func(o *Options) { o.ID = id })
}

// Webhook returns a guard that verifies each delivery, and runs each event until the handler has
// acknowledged it. id names the sources of the event's id, where that is not the sender's usual one.
//
// It panics if the webhook is not fully described, as when its secret is empty. [Guard.With] returns that error instead.
func (g *Guard) Webhook(webhook Webhook, id ...string) *Guard {
	return g.derive(StrategyWebhook, func(o *Options) { o.Webhook, o.ID = webhook, id })
}

// derive panics as ServeMux.Handle does: routes are set up once, at the start.
func (g *Guard) derive(strategy Strategy, change func(*Options)) *Guard {
	derived, err := g.With(func(o *Options) {
		o.Strategy, o.ID, o.Webhook = strategy, nil, Webhook{}
		change(o)
	})
	if err != nil {
		panic(err)
	}
	return derived
}
