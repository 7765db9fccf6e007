package httpcore

import (
	"errors"
	"fmt"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/verify/jwtauth"
)

// JWT is that of package idemhttp, which documents it.
type JWT struct {
	KeySetURL  string
	PublicKeys []string
	Secrets    []string
	Issuer     string
	Audience   []string
	From       string
}

// HasKeys reports whether there is anything to verify a JWT with.
func (j *JWT) HasKeys() bool { return j.KeySetURL != "" || len(j.PublicKeys)+len(j.Secrets) > 0 }

func (j *JWT) check() error {
	if from, err := ParseSource(j.From); j.From != "" && (err != nil || from.kind != "header" && from.kind != "cookie") {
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
	if !j.HasKeys() {
		return nil, nil
	}
	return jwtauth.New(jwtauth.Options{Set: set, PublicKeys: j.PublicKeys, Secrets: j.Secrets, Issuer: j.Issuer, Audience: j.Audience})
}

// claim has no values for a request with no JWT, and refuses one with a bad JWT.
func (x *Exchange) claim(name *jwtauth.Name) ([]string, error) {
	if x.claims == nil {
		values, _ := x.values(&x.core.jwtFrom) // a header or a cookie cannot fail
		token, ok, several := only(values)
		if several {
			return nil, errJWT("there are several")
		} else if !ok {
			return nil, nil
		}
		if scheme, rest, found := strings.Cut(token, " "); found && strings.EqualFold(scheme, "Bearer") {
			token = rest
		}
		claims, err := x.core.jwt.Verify(strings.TrimSpace(token))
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
