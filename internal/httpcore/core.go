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
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/budget"
	"github.com/idem/idem/internal/fingerprint"
)

// Request is the view of a request that the core works on.
type Request interface {
	Context() context.Context
	Method() string
	Host() string
	// Target returns the path and the query, still percent-encoded.
	Target() (path, query string)
	// Header takes a name in canonical form.
	Header(name string) []string
	// OfferHeaders offers every header of the request.
	OfferHeaders(to *Headers)
	PathValue(name string) string
	// ClientCertificate returns the DER form, or nil.
	ClientCertificate() []byte
	// Scope is called only if Options.ScopeFunc is set.
	Scope() string
	// ReadBody hands fill the body and its declared length, or -1.
	ReadBody(timeout time.Duration, fill Filler) error
}

// Filler takes in a request's body.
type Filler interface {
	Fill(body io.Reader, declared int64) (size int64, err error)
}

// The headers that idem reads and writes.
const (
	DefaultKeyHeader  = "Idempotency-Key"
	ReplayedHeader    = "Idempotent-Replayed"
	ReleaseHeader     = "Idempotency-Release"
	ErrorHeader       = "Idempotency-Error"
	ShouldRetryHeader = "X-Should-Retry"
)

// Options are those of package idemhttp, which documents them.
type Options struct {
	KeyHeader        string
	Required         bool
	ScopeFunc        bool
	ScopeFrom        []string
	ScopeTrusted     bool
	Credentials      []string
	Labels           []string
	Ignore           []string
	CompareBytes     bool
	RejectDuplicates bool
	StoreCookies     bool
	InProgressStatus int
	MaxRequestBytes  int64
	MaxResponseBytes int64
	BodyTimeout      time.Duration
	Policy           idem.Policy
	Outcome          func(Response) Outcome
	Recover          idem.RecoverFunc[Response]
}

// maxResponseLimit keeps a stored response within what every store takes in one value.
const maxResponseLimit = 64 << 20

// Shared is what the routes of one service have in common.
type Shared struct {
	engine   *idem.Engine
	log      *slog.Logger
	recent   *recent
	memory   budget.Budget
	disk     budget.Budget
	spoolDir string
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
	s.memory.Limit = cmp.Or(maxBufferBytes, 256<<20)
	s.disk.Limit = cmp.Or(maxSpoolBytes, 4<<30)
	if spoolDir != "" {
		file, err := createSpoolFile(spoolDir)
		if err != nil {
			return nil, fmt.Errorf("the spool directory cannot be used: %w", err)
		}
		file.discard()
	}
	return s, nil
}

// Core applies one route's options. It is safe for concurrent use.
type Core struct {
	*Shared
	options       Options
	watched       watchList
	scope         []Source
	credentials   []Source
	labels        []Source
	trusted       bool
	secretScope   bool
	fingerprinter *fingerprint.Fingerprinter
	recover       idem.RecoverFunc[[]byte]
	nonce         [12]byte // keeps its recent requests apart from those of other routes
}

// DefaultCredentials returns the sources that bind a record to its caller unless others are named.
func DefaultCredentials() []string {
	return []string{"header:Authorization", "header:Cookie", "header:X-Api-Key", "header:Api-Key", "header:X-Auth-Token", "tls:client-certificate"}
}

// New checks the options.
func New(shared *Shared, options Options) (*Core, error) {
	options.KeyHeader = http.CanonicalHeaderKey(cmp.Or(options.KeyHeader, DefaultKeyHeader))
	options.InProgressStatus = cmp.Or(options.InProgressStatus, http.StatusConflict)
	options.MaxRequestBytes = cmp.Or(options.MaxRequestBytes, 64<<20)
	options.MaxResponseBytes = cmp.Or(options.MaxResponseBytes, 4<<20)
	options.BodyTimeout = cmp.Or(options.BodyTimeout, time.Minute)
	if len(options.Credentials) == 0 {
		options.Credentials = DefaultCredentials()
	}
	if err := options.Validate(); err != nil {
		return nil, err
	}
	c := &Core{Shared: shared, options: options, trusted: options.ScopeFunc || options.ScopeTrusted}
	// Validate has parsed all of these.
	c.credentials, _ = ParseSources(options.Credentials)
	c.scope, _ = ParseSources(options.ScopeFrom)
	c.labels, _ = ParseSources(options.Labels)
	for _, name := range []string{keyLines: options.KeyHeader, contentTypeLines: "Content-Type", contentEncodingLines: contentEncoding} {
		c.watched.add(name)
	}
	for i := range c.credentials {
		if source := &c.credentials[i]; source.kind == "header" && source.name != "Host" {
			source.watched = c.watched.add(source.name)
		}
	}
	rules, _ := options.fingerprintRules()
	c.fingerprinter = fingerprint.New(rules)
	_, _ = rand.Read(c.nonce[:]) // never fails
	c.secretScope = slices.ContainsFunc(c.scope, c.isSecret)
	if options.Recover != nil {
		c.recover = c.askHook
	}
	return c, nil
}

// Validate returns an error that names the first option with an impossible value.
func (o *Options) Validate() error {
	switch {
	case o.KeyHeader != "" && !isToken(o.KeyHeader):
		return fmt.Errorf("the key header %q is not a header name", o.KeyHeader)
	case o.InProgressStatus != 0 && (o.InProgressStatus < 400 || o.InProgressStatus > 599):
		return fmt.Errorf("the in-progress status is %d: it must be from 400 to 599, or clients would take it for an answer", o.InProgressStatus)
	case o.MaxRequestBytes < 0 || o.BodyTimeout < 0:
		return errors.New("the request size limit and the body timeout must not be negative")
	case o.MaxResponseBytes < 0 || o.MaxResponseBytes > maxResponseLimit:
		return fmt.Errorf("the response size limit is %d bytes: it must be positive and at most 64 MiB", o.MaxResponseBytes)
	case o.ScopeFunc && len(o.ScopeFrom) > 0:
		return errors.New("both a scope function and scope sources are set: choose one")
	case o.ScopeTrusted && !o.ScopeFunc && len(o.ScopeFrom) == 0:
		return errors.New("the scope is marked as trusted, but there is none: name its source, such as header:X-Account-Id")
	}
	if _, err := ParseSources(slices.Concat(o.ScopeFrom, o.Credentials, o.Labels)); err != nil {
		return err
	}
	if _, err := o.fingerprintRules(); err != nil {
		return err
	}
	return o.Policy.Validate()
}

func (o *Options) fingerprintRules() (fingerprint.Rules, error) {
	rules := fingerprint.Rules{Bytes: o.CompareBytes}
	if o.CompareBytes && len(o.Ignore) > 0 {
		return rules, errors.New("fields cannot be ignored when requests are compared as bytes: choose one")
	}
	for _, text := range o.Ignore {
		source, err := ParseSource(text)
		switch {
		case err == nil && source.kind == "json":
			rules.IgnoreJSON = append(rules.IgnoreJSON, source.name)
		case err == nil && source.kind == "form":
			rules.IgnoreForm = append(rules.IgnoreForm, source.name)
		case err == nil && source.kind == "query":
			rules.IgnoreQuery = append(rules.IgnoreQuery, source.name)
		default:
			return rules, fmt.Errorf("%q is not a field to ignore: write json:PATH, form:NAME or query:NAME", text)
		}
	}
	return rules, nil
}

// isSecret reports whether a source's values may be stored only as hashes.
func (c *Core) isSecret(source Source) bool {
	name := source.String()
	return source.kind == "cookie" || name == "header:Proxy-Authorization" || slices.Contains(DefaultCredentials(), name) ||
		slices.ContainsFunc(c.credentials, func(credential Source) bool { return credential.String() == name })
}

func (c *Core) askHook(ctx context.Context, info idem.Info) ([]byte, idem.Verdict, error) {
	response, verdict, err := c.options.Recover(ctx, info)
	if err != nil || verdict != idem.Happened {
		return nil, verdict, err
	}
	if response.Status < 200 || response.Status > 599 {
		return nil, idem.StillUnknown, fmt.Errorf("the recovered response has status %d", response.Status)
	}
	if int64(len(response.Body)) > c.options.MaxResponseBytes {
		return appendNotStored(nil, response.Status, response.Header), verdict, nil
	}
	header := response.Header.Clone()
	header.Del("Content-Length") // it may not be this body's
	return append(c.appendHead(nil, response.Status, Snapshot(nil, header), nil), response.Body...), verdict, nil
}

func isToken(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}
