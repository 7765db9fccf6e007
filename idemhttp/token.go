package idemhttp

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/idem/idem/internal/httpcore"
)

// A request brings its token in one of these. The header comes first.
const (
	TokenHeader = httpcore.TokenHeader
	TokenField  = httpcore.TokenField
)

// Token lets one request run. It is good on every instance that shares the store.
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
	value, expiry, err := g.guard.IssueToken(g.issuer(), w, r)
	return Token{value, expiry.UTC()}, err
}

// TokenHandler answers each request with a new token, as {"token", "expires_at"}.
func (g *Guard) TokenHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, err := g.issueToken(w, r)
		if err != nil {
			g.guard.Refuse(w, r, g.guard.Core.Refusal(err))
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_ = json.NewEncoder(w).Encode(token) // the client has gone
	})
}
