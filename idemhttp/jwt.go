package idemhttp

import (
	"errors"
	"fmt"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/internal/verify/jwtauth"
)

// JWT says where a request's JSON Web Token is, and which ones are valid.
type JWT struct {
	// KeySetURL is the issuer's JWKS. It is fetched when first needed, every
	// 10 minutes while in use, and when a token names a key that it lacks.
	KeySetURL string
	// PublicKeys are PEM keys or certificates.
	PublicKeys []string
	// Secrets are for HS256, HS384 and HS512. Each must have at least as many bytes as the hash.
	Secrets []string
	// Issuer, if set, must equal the token's iss claim.
	Issuer string
	// Audience lists names, one of which must be in the token's aud claim. Default: the token must have no audience.
	Audience []string
	// From is "header:NAME" or "cookie:NAME". Default: the Authorization header, with or without "Bearer".
	From string
}

// hasKeys reports whether there is anything to verify a JWT with.
func (j *JWT) hasKeys() bool { return j.KeySetURL != "" || len(j.PublicKeys)+len(j.Secrets) > 0 }

func (j *JWT) check() error {
	if from, err := httpsyntax.ParseSource(j.From); j.From != "" && (err != nil || from.Kind != "header" && from.Kind != "cookie") {
		return fmt.Errorf("%q is not a place for a JWT: write header:NAME or cookie:NAME", j.From)
	}
	if j.KeySetURL != "" {
		if err := jwtauth.CheckURL(j.KeySetURL); err != nil {
			return err
		}
	}
	_, err := j.verifier(nil)
	return err
}

func (j *JWT) verifier(set *jwtauth.KeySet) (*jwtauth.Verifier, error) {
	if !j.hasKeys() {
		return nil, nil
	}
	return jwtauth.New(jwtauth.Options{Set: set, PublicKeys: j.PublicKeys, Secrets: j.Secrets, Issuer: j.Issuer, Audience: j.Audience})
}

// claim returns the values of a claim in the request's JWT. It returns none if there is no JWT, and a refusal if the JWT is invalid.
func (x *exchange) claim(name *jwtauth.Name) ([]string, error) {
	if x.claims == nil {
		values, _ := x.values(&x.guard.jwtFrom) // a header or a cookie cannot fail
		token, ok, several := only(values)
		if several {
			return nil, errJWT("there are several")
		} else if !ok {
			return nil, nil
		}
		if scheme, rest, found := strings.Cut(token, " "); found && strings.EqualFold(scheme, "Bearer") {
			token = rest
		}
		claims, err := x.guard.jwt.Verify(strings.TrimSpace(token))
		if why, rejected := errors.AsType[jwtauth.Rejection](err); rejected {
			return nil, errJWT(string(why))
		} else if err != nil {
			return nil, idem.RetryLater(idem.ErrUpstreamUnavailable, "The keys to verify this request's JWT could not be fetched, and it was not run.", err)
		}
		x.claims = claims
	}
	return x.claims.Values(name), nil
}

func errJWT(why string) *idem.Error {
	return &idem.Error{Code: idem.ErrSignatureInvalid, Detail: "This request's JWT is not valid: " + why + ". Get a new one, and send the request again."}
}
