// Package jwtauth verifies JSON Web Tokens and gives their claims.
package jwtauth

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/verify"
)

const (
	maxTokenSize  = 32 << 10
	minSecretSize = 32
	// leeway is for clocks that differ.
	leeway = 30 * time.Second
	// rememberTime is how long a verified token is accepted without checking its signature again.
	rememberTime = time.Minute
)

// A key verifies only under the algorithms of its own type, so a public key can never serve as a secret.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA, jose.HS256, jose.HS384, jose.HS512,
}

// Options say which tokens are valid.
type Options struct {
	Set                 *KeySet // or nil
	PublicKeys, Secrets []string
	Issuer              string
	Audience            []string
}

// Rejection says why a token is not valid, in words fit for a caller.
type Rejection string

func (r Rejection) Error() string { return string(r) }

// Verifier checks tokens. It is safe for concurrent use.
type Verifier struct {
	options Options
	keys    []jose.JSONWebKey
	// recent caches verified tokens, so that a caller's next requests skip the signature check.
	recent [1 << 12]atomic.Pointer[Claims]
}

// Claims are those of a valid token.
type Claims struct {
	members map[string]json.RawMessage
	token   [sha256.Size]byte
	until   time.Time
}

// New checks the keys and returns a Verifier. Its errors never show a key.
func New(options Options) (*Verifier, error) {
	v := &Verifier{options: options}
	for _, text := range options.PublicKeys {
		key, err := verify.ParsePublicKey(text)
		if err != nil {
			return nil, err
		}
		v.keys = append(v.keys, jose.JSONWebKey{Key: key})
	}
	for _, secret := range options.Secrets {
		if len(secret) < minSecretSize {
			return nil, fmt.Errorf("a JWT secret has %d bytes: it must have at least %d, or any token shows how to guess it", len(secret), minSecretSize)
		}
		v.keys = append(v.keys, jose.JSONWebKey{Key: []byte(secret)})
	}
	return v, nil
}

// Verify returns the claims of a valid token. The error is a Rejection, or another error if the key set cannot be fetched.
func (v *Verifier) Verify(token string) (*Claims, error) {
	if len(token) > maxTokenSize {
		return nil, Rejection(fmt.Sprintf("it has more than %d bytes", maxTokenSize))
	}
	sum, now := sha256.Sum256([]byte(token)), time.Now()
	slot := &v.recent[int(binary.BigEndian.Uint16(sum[:]))%len(v.recent)]
	if claims := slot.Load(); claims != nil && claims.token == sum && now.Before(claims.until) {
		return claims, nil
	}
	signed, err := jose.ParseSignedCompact(token, algorithms)
	if err != nil {
		return nil, Rejection("it is not a signed JWT")
	}
	payload, err := v.open(signed)
	if err != nil {
		return nil, err
	}
	claims := &Claims{token: sum, until: now.Add(rememberTime)}
	var registered struct {
		jwt.Claims
		// These are often numbers, though they should not be.
		Subject json.RawMessage `json:"sub"`
		ID      json.RawMessage `json:"jti"`
	}
	if json.Unmarshal(payload, &claims.members) != nil || json.Unmarshal(payload, &registered) != nil {
		return nil, Rejection("its claims are malformed")
	} else if err := v.check(&registered.Claims, now); err != nil {
		return nil, err
	}
	if registered.Expiry != nil && registered.Expiry.Time().Before(claims.until) {
		claims.until = registered.Expiry.Time()
	}
	slot.Store(claims)
	return claims, nil
}

func (v *Verifier) open(signed *jose.JSONWebSignature) ([]byte, error) {
	const mismatch = Rejection("its signature does not match any of the configured keys")
	if payload, ok := openWith(v.keys, signed); ok {
		return payload, nil
	} else if v.options.Set == nil {
		return nil, mismatch
	}
	for _, keysOf := range []func() ([]jose.JSONWebKey, error){v.options.Set.current, v.options.Set.renewed} {
		keys, err := keysOf()
		if err != nil {
			return nil, err
		}
		if payload, ok := openWith(keys, signed); ok {
			return payload, nil
		}
		// Fetching the key set again can help only if the token names a key that is not known yet.
		if id := signed.Signatures[0].Header.KeyID; id != "" && slices.ContainsFunc(keys, func(key jose.JSONWebKey) bool { return key.KeyID == id }) {
			break
		}
	}
	return nil, mismatch
}

func openWith(keys []jose.JSONWebKey, signed *jose.JSONWebSignature) (payload []byte, ok bool) {
	header := signed.Signatures[0].Header
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	for _, key := range keys {
		if differ(key.KeyID, header.KeyID) || differ(key.Algorithm, header.Algorithm) {
			continue
		}
		if payload, err := signed.Verify(key.Key); err == nil {
			return payload, true
		}
	}
	return nil, false
}

func (v *Verifier) check(claims *jwt.Claims, now time.Time) error {
	err := claims.ValidateWithLeeway(jwt.Expected{Issuer: v.options.Issuer, AnyAudience: v.options.Audience, Time: now}, leeway)
	switch {
	case errors.Is(err, jwt.ErrExpired):
		return Rejection("it has expired")
	case errors.Is(err, jwt.ErrInvalidIssuer):
		return Rejection("it is from another issuer")
	case errors.Is(err, jwt.ErrInvalidAudience):
		return Rejection("it is for another audience")
	case err != nil:
		return Rejection("it is not valid yet")
	case len(claims.Audience) > 0 && len(v.options.Audience) == 0: // as RFC 7519 demands: it may be meant for another service
		return Rejection("it names an audience, and this service has not been told its own")
	}
	return nil
}

// Name selects a claim: by its whole name, or else as a dotted path.
type Name struct {
	whole, outer string
	value, inner fingerprint.JSONPath
}

// NewName compiles a name.
func NewName(text string) Name {
	outer, inner, _ := strings.Cut(text, ".")
	return Name{text, outer, fingerprint.NewJSONPath("v"), fingerprint.NewJSONPath("v." + inner)}
}

// Values returns the strings, numbers and booleans of a claim.
func (c *Claims) Values(name *Name) []string {
	raw, path := c.members[name.whole], name.value
	if raw == nil {
		raw, path = c.members[name.outer], name.inner
	}
	return path.Values(fingerprint.Body{Bytes: slices.Concat([]byte(`{"v":`), raw, []byte(`}`))})
}
