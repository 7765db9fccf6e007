package httpcore

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
)

// Options are those of package idemhttp, which documents them.
type Options struct {
	Route            string
	Strategy         Strategy
	KeyHeader        string
	Required         bool
	ID               []string
	TokenLifetime    time.Duration
	Webhook          WebhookOptions
	ScopeFunc        bool
	ScopeFrom        []string
	ScopeTrusted     bool
	Credentials      []string
	JWT              JWT
	Labels           []string
	Ignore           []string
	CompareBytes     bool
	RejectDuplicates bool
	ReplayDuplicates bool
	StoreCookies     bool
	InProgressStatus int
	MaxRequestBytes  int64
	MaxResponseBytes int64
	BodyTimeout      time.Duration
	Lock             Lock
	Policy           idem.Policy
	Outcome          func(Response) Outcome
	Recover          idem.RecoverFunc[Response]
}

// maxResponseLimit keeps a stored response within what every store takes in one value.
const maxResponseLimit = 64 << 20

// DefaultCredentials returns the list that counts where Options.Credentials is empty. Records
// of format 1 and tokens are bound to these sources in this order, so the list must not change.
func DefaultCredentials() []string {
	return []string{"header:Authorization", "header:Cookie", "header:X-Api-Key", "header:Api-Key", "header:X-Auth-Token", "tls:client-certificate"}
}

// WithDefaults returns what valid options come to, on an engine with this policy.
func (o Options) WithDefaults(engine idem.Policy) Options {
	o.Strategy = cmp.Or(o.Strategy, Key)
	o.KeyHeader = http.CanonicalHeaderKey(cmp.Or(o.KeyHeader, DefaultKeyHeader))
	o.InProgressStatus = cmp.Or(o.InProgressStatus, http.StatusConflict)
	o.MaxRequestBytes = cmp.Or(o.MaxRequestBytes, 64<<20)
	o.MaxResponseBytes = cmp.Or(o.MaxResponseBytes, 4<<20)
	o.BodyTimeout = cmp.Or(o.BodyTimeout, time.Minute)
	o.TokenLifetime = cmp.Or(o.TokenLifetime, 10*time.Minute)
	o.JWT.From = cmp.Or(o.JWT.From, "header:Authorization")
	if len(o.Credentials) == 0 {
		o.Credentials = DefaultCredentials()
	}
	o.applyStrategy(engine)
	return o
}

// TrustsScope reports whether the scope alone proves the caller. One part that a client can choose spoils that.
func (o *Options) TrustsScope() bool {
	scope, _ := ParseSources(o.ScopeFrom)
	return o.ScopeFunc || o.ScopeTrusted || len(scope) > 0 && !slices.ContainsFunc(scope, func(s Source) bool { return s.kind != "jwt" })
}

// Mismatch is an error in how options go together, where each could be right by itself.
type Mismatch struct{ error }

// Validate returns an error that names the first option with an impossible value.
func (o *Options) Validate() error {
	if err := o.checkValues(); err != nil {
		return err
	} else if err := o.checkTogether(); err != nil {
		return Mismatch{err}
	}
	return nil
}

func (o *Options) checkValues() error {
	switch {
	case o.Strategy != "" && !slices.Contains(Strategies(), o.Strategy):
		return fmt.Errorf("the strategy %q is not one of %v", o.Strategy, Strategies())
	case o.KeyHeader != "" && !isToken(o.KeyHeader):
		return fmt.Errorf("the key header %q is not a header name", o.KeyHeader)
	case o.InProgressStatus != 0 && (o.InProgressStatus < 400 || o.InProgressStatus > 599):
		return fmt.Errorf("the in-progress status is %d: it must be from 400 to 599, or clients would take it for an answer", o.InProgressStatus)
	case o.MaxRequestBytes < 0 || o.BodyTimeout < 0:
		return errors.New("the request size limit and the body timeout must not be negative")
	case o.MaxResponseBytes < 0 || o.MaxResponseBytes > maxResponseLimit:
		return fmt.Errorf("the response size limit is %d bytes: it must be positive and at most 64 MiB", o.MaxResponseBytes)
	case o.TokenLifetime != 0 && (o.TokenLifetime < time.Millisecond || o.TokenLifetime > maxTokenLifetime):
		return fmt.Errorf("the token lifetime is %v: it must be from 1ms to a year", o.TokenLifetime)
	case o.ScopeFunc && len(o.ScopeFrom) > 0:
		return errors.New("both a scope function and scope sources are set: choose one")
	case o.Lock.Locker != nil && !o.Lock.isSet():
		return errors.New("there is a locker, but nothing names the lock: set Lock.From, such as path:sku, or Lock.Name")
	case o.Lock.NameFunc && len(o.Lock.From) > 0:
		return errors.New("the lock has both a function and sources for its name: choose one")
	case o.RejectDuplicates && o.ReplayDuplicates:
		return errors.New("duplicates are to be both rejected and replayed: choose one")
	}
	if _, err := ParseSources(o.sources()); err != nil {
		return err
	}
	if _, err := o.fingerprintRules(); err != nil {
		return err
	}
	return cmp.Or(o.JWT.check(), o.Webhook.check(), o.Policy.Validate())
}

func (o *Options) checkTogether() error {
	sources, _ := ParseSources(o.sources())
	claim := slices.IndexFunc(sources, func(s Source) bool { return s.kind == "jwt" })
	switch {
	case o.ScopeTrusted && !o.ScopeFunc && len(o.ScopeFrom) == 0:
		return errors.New("the scope is marked as trusted, but there is none: name its source, such as header:X-Account-Id")
	case claim >= 0 && !o.JWT.HasKeys():
		return fmt.Errorf("the source %s needs a JWKS URL, a public key or a secret to verify the JWT with", sources[claim])
	}
	return o.checkStrategy()
}

func (o *Options) sources() []string {
	return slices.Concat(o.ScopeFrom, o.Credentials, o.Labels, o.ID, o.Lock.From)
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
	sources, _ := ParseSources(o.sources())
	if o.Strategy == Token {
		sources = append(sources, tokenField)
	}
	for _, source := range sources {
		if source.kind == "json" {
			rules.PickJSON = append(rules.PickJSON, source.name)
		} else if source.kind == "form" && !slices.Contains(rules.PickForm, source.name) {
			rules.PickForm = append(rules.PickForm, source.name)
		}
	}
	return rules, nil
}

func isToken(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}
