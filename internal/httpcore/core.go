// Package httpcore decides what happens to an HTTP request: pass, respond or
// run. It knows no framework. An adapter gives it a [Request], writes what it
// answers, and reports the handler's response to the [Exchange].
package httpcore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/caller"
	"github.com/idem/idem/internal/budget"
	"github.com/idem/idem/internal/cached"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/verify"
	"github.com/idem/idem/internal/verify/jwtauth"
	"github.com/idem/idem/internal/verify/webhook"
	"github.com/idem/idem/lock"
)

// Request is the view of a request that the core works on.
type Request interface {
	Context() context.Context
	// Route returns the pattern that the router has matched, if that is known.
	Route() string
	// RouteNamesMethod reports whether that route was registered for the request's method, and not for every method.
	RouteNamesMethod() bool
	Method() string
	Host() string
	// Target returns the path and the query, still percent-encoded.
	Target() (path, query string)
	// Header takes a name in canonical form.
	Header(name string) []string
	// OfferHeaders offers every header of the request.
	OfferHeaders(to *Headers)
	PathValue(name string) string
	// Verify is called only if Options.Webhook.VerifyFunc is set.
	Verify(body []byte) error
	// ClientCertificate returns the DER form, or nil.
	ClientCertificate() []byte
	// Scope is called only if Options.ScopeFunc is set.
	Scope() string
	// LockName is called only if Options.Lock.NameFunc is set.
	LockName() string
	// ReadBody hands fill the body and its declared length, or -1.
	ReadBody(timeout time.Duration, fill Filler) error
	// AbortBody makes a read of the body fail as if its time were up. Another goroutine calls it, during Fill.
	AbortBody() error
}

// Filler takes in a request's body.
type Filler interface {
	Fill(body io.Reader, declared int64) (size int64, err error)
}

// The headers that idem reads and writes.
const (
	DefaultKeyHeader  = "Idempotency-Key"
	TokenHeader       = "Idempotent-Token"
	ReplayedHeader    = "Idempotent-Replayed"
	ReleaseHeader     = "Idempotency-Release"
	ErrorHeader       = "Idempotency-Error"
	ShouldRetryHeader = "X-Should-Retry"
)

// Shared is what the routes of one service have in common.
type Shared struct {
	engine      *idem.Engine
	log         *slog.Logger
	recent      *recent
	memory      room
	disk        room
	held        heldResults
	loading     budget.Gate   // for responses that are read back from disk to be stored
	verifying   budget.Gate   // for deliveries whose signature needs the whole body in memory
	diskWriters chan struct{} // has an element for each write to disk that is under way
	troubles    budget.Log
	spoolDir    string
	tokenKey    cached.Value[*verify.MAC]
	warnUnseen  sync.Once
	keySets     sync.Map // from URL to *jwtauth.KeySet
}

// NewShared takes zero for the default of each limit.
func NewShared(engine *idem.Engine, maxBufferBytes, maxSpoolBytes int64, spoolDir string) (*Shared, error) {
	if engine == nil {
		return nil, errors.New("the engine is nil: make one with idem.New")
	}
	if maxBufferBytes < 0 || maxSpoolBytes < 0 {
		return nil, errors.New("the buffer and spool limits must not be negative")
	}
	s := &Shared{engine: engine, log: engine.Logger(), recent: newRecent(), spoolDir: spoolDir}
	s.tokenKey.Load, s.tokenKey.Refresh, s.tokenKey.MaxAge = s.loadTokenKey, time.Minute, idem.Forever
	s.memory.Limit = cmp.Or(maxBufferBytes, budget.Fit(256<<20, 8))
	s.disk.Limit = cmp.Or(maxSpoolBytes, 4<<30)
	s.memory.log, s.memory.full = s.log, "The memory for bodies is used up."
	s.disk.log, s.disk.full = s.log, "The disk space for bodies is used up."
	s.diskWriters = make(chan struct{}, maxDiskWriters)
	s.held.byReceipt = map[idem.Receipt]*heldResult{}
	if spoolDir != "" {
		file, err := createSpoolFile(spoolDir)
		if err != nil {
			return nil, fmt.Errorf("the spool directory cannot be used: %w", err)
		}
		file.discard()
	}
	return s, nil
}

// overloaded logs and returns the refusal of a budget.
func (s *Shared) overloaded(cause string) *idem.Error {
	s.troubles.Overloaded(s.log, cause)
	return idem.RetryLater(idem.ErrOverloaded, cause, nil)
}

func (s *Shared) logSpillFailure(err error) {
	s.troubles.Error(s.log, "a body could not be spooled to disk", err)
}

// keySet lets routes share one copy of an issuer's keys.
func (s *Shared) keySet(url string) *jwtauth.KeySet {
	if url == "" {
		return nil
	}
	known, _ := s.keySets.LoadOrStore(url, jwtauth.NewKeySet(url, s.log))
	set, _ := known.(*jwtauth.KeySet)
	return set
}

// Core applies one route's options. It is safe for concurrent use.
type Core struct {
	*Shared
	options       Options
	watched       [watchedCount]string
	callerRule    caller.Rule
	scope         []Source
	credentials   []Source
	labels        []Source
	id            []Source
	trusted       bool
	secretScope   bool
	secretID      bool
	fingerprinter *fingerprint.Fingerprinter
	recover       idem.RecoverFunc[[]byte]
	nonce         [12]byte // keeps its recent requests apart from those of other routes

	locker     *lock.Locker // nil for a route without a lock
	lockFrom   []Source
	lockedTime time.Duration

	jwt      *jwtauth.Verifier
	jwtFrom  Source
	sender   *webhook.Sender
	idFields []string          // the parts of the id that are among the sender's signed fields
	verifier *webhook.Verifier // nil where someone else verifies
}

// New checks the options.
func New(shared *Shared, options Options) (*Core, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	options = options.WithDefaults(shared.engine.Policy())
	c := &Core{Shared: shared, options: options}
	// Validate has made all of these.
	c.credentials, _ = ParseSources(options.Credentials)
	c.scope, _ = ParseSources(options.ScopeFrom)
	c.labels, _ = ParseSources(options.Labels)
	c.id, _ = ParseSources(options.ID)
	c.jwtFrom, _ = ParseSource(options.JWT.From)
	c.jwt, _ = options.JWT.verifier(shared.keySet(options.JWT.KeySetURL))
	c.verifier, _ = options.Webhook.verifier()
	c.sender = webhook.Find(options.Webhook.Sender)
	for _, source := range c.id {
		if source.kind == c.sender.FieldKind {
			c.idFields = append(c.idFields, source.field())
		}
	}
	rules, _ := options.fingerprintRules()
	c.fingerprinter = fingerprint.New(rules)

	c.secretScope, c.secretID = slices.ContainsFunc(c.scope, c.isSecret), slices.ContainsFunc(c.id, c.isSecretID)
	c.trusted = options.TrustsScope() && options.Strategy != Webhook // which is bound to no caller anyway
	c.callerRule = newCallerRule(options.KeyHeader, c.credentials)
	if options.Strategy == Token { // a form's cookies change under it
		c.credentials = slices.DeleteFunc(c.credentials, Source.isCookie)
	}
	c.watched = [...]string{keyLines: options.KeyHeader, contentTypeLines: "Content-Type", contentEncodingLines: contentEncoding}
	_, _ = rand.Read(c.nonce[:]) // never fails
	if options.Recover != nil {
		c.recover = c.askHook
	}
	return c, c.setUpLock()
}

func (c *Core) askHook(ctx context.Context, info idem.Info) ([]byte, idem.Verdict, error) {
	response, verdict, err := c.options.Recover(ctx, info)
	if err != nil || verdict != idem.Happened {
		return nil, verdict, err
	}
	result, err := c.encodeGiven(response)
	if err != nil {
		return nil, idem.StillUnknown, err
	}
	return result, verdict, nil
}
