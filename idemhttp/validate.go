package idemhttp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/httpsyntax"
)

// Validate returns the error that [New] would find in the options, other than in Buffers.
func (o Options) Validate() error { return o.validate(&Options{}) }

// validate returns an error that names the first option with an impossible value, or with no effect.
func (o *Options) validate(inherited *Options) error {
	if err := o.checkValues(); err != nil {
		return err
	}
	if err := cmp.Or(o.checkTogether(), o.checkUsed(inherited)); err != nil {
		return httpsyntax.Mismatch{Err: err}
	}
	return nil
}

func (o *Options) checkValues() error {
	switch {
	case o.Strategy != "" && !slices.Contains(Strategies(), o.Strategy):
		return fmt.Errorf("the strategy %q is not one of %v", o.Strategy, Strategies())
	case o.KeyHeader != "" && !httpsyntax.IsToken(o.KeyHeader):
		return fmt.Errorf("the key header %q is not a header name", o.KeyHeader)
	case o.InProgressStatus != 0 && (o.InProgressStatus < 400 || o.InProgressStatus > 599):
		return fmt.Errorf("the in-progress status is %d: it must be from 400 to 599, or clients would take it for an answer", o.InProgressStatus)
	case o.MaxRequestBytes < 0 || o.BodyTimeout < 0:
		return errors.New("the request size limit and the body timeout must not be negative")
	case o.MaxResponseBytes < 0 || o.MaxResponseBytes > maxResponseLimit:
		return fmt.Errorf("the response size limit is %d bytes: it must be positive and at most 64 MiB", o.MaxResponseBytes)
	case o.TokenLifetime != 0 && (o.TokenLifetime < time.Millisecond || o.TokenLifetime > maxTokenLifetime):
		return fmt.Errorf("the token lifetime is %v: it must be from 1ms to a year", o.TokenLifetime)
	case o.Scope != nil && len(o.ScopeFrom) > 0:
		return errors.New("both a scope function and scope sources are set: choose one")
	case o.Lock.Locker != nil && !o.Lock.isSet():
		return errors.New("there is a locker, but nothing names the lock: set Lock.From, such as path:sku, or Lock.Name")
	case o.Lock.Name != nil && len(o.Lock.From) > 0:
		return errors.New("the lock has both a function and sources for its name: choose one")
	case o.RejectDuplicates && o.ReplayDuplicates:
		return errors.New("duplicates are to be both rejected and replayed: choose one")
	}
	if _, err := httpsyntax.ParseSources(o.sources()); err != nil {
		return err
	}
	if _, err := o.fingerprintRules(); err != nil {
		return err
	}
	return cmp.Or(o.JWT.check(), o.Webhook.check(), o.Policy.Validate())
}

func (o *Options) checkTogether() error {
	sources, _ := httpsyntax.ParseSources(o.sources())
	claim := slices.IndexFunc(sources, func(s httpsyntax.Source) bool { return s.Kind == "jwt" })
	switch {
	case o.ScopeTrusted && o.Scope == nil && len(o.ScopeFrom) == 0:
		return errors.New("the scope is marked as trusted, but there is none: name its source, such as header:X-Account-Id")
	case claim >= 0 && !o.JWT.hasKeys():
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
		source, err := httpsyntax.ParseSource(text)
		switch {
		case err == nil && source.Kind == "json":
			rules.IgnoreJSON = append(rules.IgnoreJSON, source.Name)
		case err == nil && source.Kind == "form":
			rules.IgnoreForm = append(rules.IgnoreForm, source.Name)
		case err == nil && source.Kind == "query":
			rules.IgnoreQuery = append(rules.IgnoreQuery, source.Name)
		default:
			return rules, fmt.Errorf("%q is not a field to ignore: write json:PATH, form:NAME or query:NAME", text)
		}
	}
	sources, _ := httpsyntax.ParseSources(o.sources())
	if o.Strategy == StrategyToken {
		sources = append(sources, tokenField)
	}
	for _, source := range sources {
		if source.Kind == "json" {
			rules.PickJSON = append(rules.PickJSON, source.Name)
		} else if source.Kind == "form" && !slices.Contains(rules.PickForm, source.Name) {
			rules.PickForm = append(rules.PickForm, source.Name)
		}
	}
	return rules, nil
}
