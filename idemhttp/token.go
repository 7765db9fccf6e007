package idemhttp

import (
	"encoding/json"
	"net/http"
	"time"
)

// Token returns a guard for forms. Each request must bring a token from [Guard.IssueToken] or
// [Guard.TokenHandler]. A token can be spent once, on any route. A repeat gets the replay, but gets its cookies only
// if it is a double click in the same browser. A 4xx leaves the token unspent, so that a corrected form goes through.
func (g *Guard) Token() *Guard { return g.derive(StrategyToken, func(*Options) {}) }

// A request brings its token in this header or in this form field. If it has both, the header counts.
const (
	TokenHeader = "Idempotent-Token"
	TokenField  = "idempotent_token"
)

// Token lets one request run. It is valid on every instance that shares the store.
type Token struct {
	Value string `json:"token"`
	// ExpiresAt is the time by which it must first be used.
	ExpiresAt time.Time `json:"expires_at"`
}

// IssueToken makes a token for the caller of r, to be put into a form as [TokenField]. It is bound
// to the scope of r and to its credential, tenant and account headers, as this guard reads them, and not
// to its cookies. Nothing is stored.
// An error is an [*idem.Error], which [Guard.Refuse] can answer with.
//
// The page must not be served from a shared cache, or its visitors would share a token.
func (g *Guard) IssueToken(r *http.Request) (Token, error) { return g.issueToken(nil, r) }

func (g *Guard) issueToken(w http.ResponseWriter, r *http.Request) (Token, error) {
	x := g.issuer().newHTTPExchange(w, r, handlerChain{})
	defer x.Close()
	value, expiry, err := x.issueToken()
	return Token{value, expiry.UTC()}, err
}

// TokenHandler answers each request with a new token, as {"token", "expires_at"}.
func (g *Guard) TokenHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, err := g.issueToken(w, r)
		if err != nil {
			g.writeRefusal(w, r, g.refusalFor(err))
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_ = json.NewEncoder(w).Encode(token) // the client has gone
	})
}

// newIssuer returns a copy of this guard with the token strategy. The copy only issues tokens.
func (g *Guard) newIssuer() *Guard {
	options := g.given
	options.Strategy, options.ID, options.Webhook, options.Lock = StrategyToken, nil, Webhook{}, Lock{}
	issuer := &Guard{sharedState: g.sharedState, options: options.withDefaults(g.engine.Policy())}
	issuer.prepare()
	return issuer
}
