package idem

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
)

// Request describes one attempt at an operation. An adapter fills it in, and passes it to [Engine.Execute].
type Request struct {
	// Strategy, Op, Scope and Key name the record. Together with the engine's namespace they are its [Identity].
	Strategy, Op, Scope, Key string
	// SecretScope says that the scope is a secret, so that the record holds only a hash of it.
	SecretScope bool

	// Fingerprint is a hash of what the request asks for. A repeat with another fingerprint is refused as key-reused.
	Fingerprint [sha256.Size]byte
	// Variant is what else changes the request's effect, such as a header that asks for a dry run. It must match as
	// the Fingerprint must, except in a record of format 1, which has none. Only a hash of it is stored.
	Variant []byte
	// Credentials say who is asking. A repeat with other credentials is refused as caller-mismatch. Only a hash of them is stored.
	Credentials []byte
	// Format1Credentials returns what Credentials were for this request when records had format 1,
	// so that those records still replay. It is called only for such a record. Nil means Credentials.
	Format1Credentials func() []byte
	// TrustedScope says that Scope alone proves who the caller is. Credentials are then ignored.
	TrustedScope bool

	// Method, Path and Labels help an operator to find the work behind the record. Each text is cut at 1 KiB.
	Method, Path string
	Labels       []Label

	// Policy overrides the engine's policy.
	Policy Policy
	// Recover, if set, is asked what became of the work when the record is unknown.
	Recover RecoverFunc[[]byte]
	// IfNew, if set, is the refusal for an operation that has no record yet. Only a repeat is then served.
	IfNew *Error
	// HoldResult keeps the memory of a large replayed result reserved until [Request.FreeResult] is called.
	// Other large results wait meanwhile, so never hold one while a client is being served.
	HoldResult bool

	observation *observation
	freeResult  func()
	// stepOf is the work that this request is a step of, or nil.
	stepOf *Run
	// keepPanic lets a panic of the work go on to the caller of Execute.
	keepPanic bool
}

// ErrNested is the cause of the in-progress refusal that work gets when it
// begins its own operation again. That second call could only wait for itself.
var ErrNested = errors.New("idem: the call is nested inside the work for the same key")

func (req *Request) validate() error {
	if strings.TrimSpace(req.Key) == "" {
		return &Error{Code: ErrKeyMissing, Detail: "The key is empty. Give each operation a key of its own, and use it on every retry."}
	}
	if err := req.Policy.Validate(); err != nil {
		return fmt.Errorf("idem: %w", err)
	}
	return nil
}

// idOf returns the id of the record that a request names.
func (e *Engine) idOf(req *Request) ID {
	return Identity{e.namespace, req.Strategy, req.Op, req.Scope, req.Key}.ID()
}
