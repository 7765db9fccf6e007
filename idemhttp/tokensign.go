package idemhttp

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/internal/verify"
	"github.com/idem/idem/wire"
)

// A token is signed, not stored, so issuing one costs the store nothing. It is laid out as docs/format.md
// describes. Each part is a multiple of three bytes long, so a token has only one spelling in base64.
const (
	tokenNonceSize = 18
	tokenSignedEnd = tokenNonceSize + 8  // and the expiry
	tokenHeadSize  = tokenSignedEnd + 19 // and the signature

	// After its head, a token has a tag, which is a short hash of the name, for each header that identified the caller when it was issued.
	tokenTagSize = 3
	maxTokenTags = 32
	maxTokenSize = tokenHeadSize + maxTokenTags*tokenTagSize

	maxTokenLifetime = 365 * 24 * time.Hour
	// clockMargin is how long a record outlives its token, for instances whose clocks differ.
	clockMargin = 10 * time.Minute
)

var tokenField = httpsyntax.Source{Kind: "form", Name: TokenField}

// loadTokenKey returns the key that signs tokens. Creating the secret is an ordinary operation of the
// engine: one instance runs it, and all others get its result as a replay.
func (s *sharedState) loadTokenKey() (*verify.MAC, error) {
	request := idem.Request{Strategy: "token-secret", Key: "1", Policy: idem.Policy{
		Lease: 5 * time.Second, Timeout: 5 * time.Second, Wait: time.Second, Retention: idem.Forever, KeepUnknown: time.Minute, OnFailure: idem.Rerun,
	}}
	run, record, err := s.engine.Begin(context.Background(), &request)
	if run != nil {
		record.Result = []byte(rand.Text() + rand.Text())
		err = run.Complete(record.Result)
	}
	if err != nil && !errors.Is(err, idem.ErrStoreUnavailable) && !errors.Is(err, idem.ErrOverloaded) {
		err = idem.RetryLater(idem.ErrStoreUnavailable, "The secret for tokens is still being created.", nil)
	}
	if err != nil {
		return nil, err
	}
	return verify.NewMAC(record.Result), nil
}

type tokenTag [tokenTagSize]byte

func tagOf(name []byte) tokenTag {
	sum := sha256.Sum256(name)
	return tokenTag(sum[:])
}

func hasTag(token []byte, tag tokenTag) bool {
	for at := tokenHeadSize; at < len(token); at += tokenTagSize {
		if tokenTag(token[at:]) == tag {
			return true
		}
	}
	return false
}

// appendTags notes in a new token which headers say who its caller is.
func (x *exchange) appendTags(token []byte) []byte {
	for name := range x.headers.caller.All(x.guard.boundRoles()) {
		if tag := tagOf(name); len(token) < maxTokenSize && !hasTag(token, tag) {
			token = append(token, tag[:]...)
		}
	}
	return token
}

// sign returns a token's signature. It covers the caller, so a token is valid for nobody else. Beyond the listed credentials it covers only
// the headers that the token has tags for, because a script often posts a form with headers that the page's GET lacked.
// The tags are signed too, so nobody can remove them.
func (x *exchange) sign(key *verify.MAC, token []byte) (signature [tokenHeadSize - tokenSignedEnd]byte) {
	state := key.Start()
	// The listed credentials are signed after their length, which is not known yet. So they are first built at the front of the buffer, which is not signed.
	text := x.appendListed(state.Scratch)
	listedEnd := len(text)
	text = append(text, token[:tokenSignedEnd]...)
	text = wire.Append(wire.Append(text, x.request.Scope), text[:listedEnd])
	if tags := token[tokenHeadSize:]; len(tags) > 0 {
		text = wire.Append(text, tags)
		for name, value := range x.headers.caller.All(x.guard.boundRoles()) {
			if hasTag(token, tagOf(name)) {
				text = wire.Append(wire.Append(text, name), value)
			}
		}
	}
	state.Write(text[listedEnd:])
	state.Scratch = text
	sum := state.Finish()
	copy(signature[:], sum[:])
	return signature
}

// issueToken makes a token for the caller of the request in x.view. It reads the body only if a source in the body identifies the caller.
func (x *exchange) issueToken() (text string, expiry time.Time, err error) {
	guard := x.guard
	x.collectHeaders(&x.view)
	x.readTarget(http.MethodPost)
	if slices.ContainsFunc(guard.scope, httpsyntax.Source.IsInBody) || !guard.trusted && slices.ContainsFunc(guard.credentials, httpsyntax.Source.IsInBody) {
		err = x.readBody()
	}
	if err == nil {
		err = x.readCaller()
	}
	if err != nil {
		return "", expiry, err
	}
	key, err := guard.tokenKey.Get()
	if err != nil {
		return "", expiry, err
	}
	token := x.appendTags(make([]byte, tokenHeadSize, maxTokenSize))
	_, _ = rand.Read(token[:tokenNonceSize]) // never fails
	expiry = time.UnixMilli(time.Now().Add(guard.options.TokenLifetime).UnixMilli())
	binary.BigEndian.PutUint64(token[tokenNonceSize:], uint64(expiry.UnixMilli()))
	signature := x.sign(key, token)
	copy(token[tokenSignedEnd:], signature[:])
	return base64.RawURLEncoding.EncodeToString(token), expiry, nil
}

// readToken checks the request's token, and uses the token's random part as the key. That part is safe to store, since it is useless without the signature.
func (x *exchange) readToken() error {
	values := x.req.Header(TokenHeader)
	if strings.TrimSpace(first(values)) == "" {
		var err error
		values, err = x.values(&tokenField)
		if err != nil {
			return err
		}
	}
	text, ok, several := only(values)
	if !ok && !several {
		return &idem.Error{Code: idem.ErrTokenMissing, Detail: "This request needs a one-time token, in the " + TokenHeader + " header or the form field " +
			TokenField + ", and has none, or a form that is not properly encoded. Load the form afresh, or ask for a token."}
	}
	text = strings.TrimSpace(text)
	token, wellFormed := decodeToken(make([]byte, 0, maxTokenSize), text)
	if several || !wellFormed {
		return errTokenInvalid()
	}
	if err := x.checkSignature(token); err != nil {
		return err
	}

	r := &x.request
	r.Policy, r.Key = x.guard.options.Policy, text[:base64.RawURLEncoding.EncodedLen(tokenNonceSize)]
	left := time.Until(time.UnixMilli(int64(binary.BigEndian.Uint64(token[tokenNonceSize:]))))
	if left <= 0 {
		r.IfNew = &idem.Error{Code: idem.ErrTokenExpired, Detail: "This form's token has expired, and the request was not run. Load the form afresh, or ask for a new token."}
	}
	if floor := left + clockMargin; min(r.Policy.Retention, r.Policy.KeepUnknown) < floor {
		floor = floor.Truncate(time.Minute) + time.Minute // rounded up, because stores batch writes that have the same retention
		r.Policy.Retention, r.Policy.KeepUnknown = max(r.Policy.Retention, floor), max(r.Policy.KeepUnknown, floor)
	}
	return nil
}

// decodeToken appends the bytes of a token to dst. It reports false for a text that cannot be a token.
func decodeToken(dst []byte, text string) ([]byte, bool) {
	size := len(text) / 4 * 3
	if len(text)%4 != 0 || size < tokenHeadSize || size > maxTokenSize {
		return nil, false
	}
	token, err := base64.RawURLEncoding.AppendDecode(dst, []byte(text))
	return token, err == nil && len(token) == size // the decoder skips line breaks
}

// checkSignature returns a refusal for a token with a wrong signature. Before it refuses, it loads
// the secret again, because a store that has lost its data has a new secret.
func (x *exchange) checkSignature(token []byte) error {
	matches := func(key *verify.MAC) bool {
		signature := x.sign(key, token)
		return subtle.ConstantTimeCompare(signature[:], token[tokenSignedEnd:tokenHeadSize]) == 1
	}
	key, err := x.guard.tokenKey.Get()
	if err != nil || matches(key) {
		return err
	}
	key, err = x.guard.tokenKey.Reload(time.Second)
	if err != nil || matches(key) {
		return err
	}
	return errTokenInvalid()
}

func errTokenInvalid() *idem.Error {
	return &idem.Error{Code: idem.ErrTokenInvalid, Detail: "This token was not issued by this service, or was issued to another caller or for another route's scope. " +
		"Load the form afresh, or ask for a new token."}
}
