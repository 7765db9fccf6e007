package idemhttp

import (
	"github.com/idem/idem/internal/fingerprint"
)

// read reads the parts of the request that name its record and its lock, and that say who its caller is.
func (x *exchange) read() error {
	if err := x.readIdentity(); err != nil || x.guard.locker == nil {
		return err
	}
	return x.readLockName()
}

func (x *exchange) readIdentity() (err error) {
	g, strategy := x.guard, x.guard.options.Strategy
	if x.keyless {
		return x.readBody()
	}
	if strategy == StrategyKey { // a bad key is refused before the body is read
		x.request.Key, err = g.parseKey(x.headers.get(keyLines))
		if err != nil {
			return err
		}
	}
	if err := x.readBody(); err != nil {
		return err
	}
	if strategy == StrategyWebhook {
		x.noteBrowser()
		return x.readDelivery()
	}
	if err := x.readCaller(); err != nil {
		return err
	}
	x.noteBrowser()
	switch strategy {
	case StrategyToken:
		return x.readToken()
	case StrategyResource:
		return x.readID()
	}
	return nil
}

func (x *exchange) readBody() error {
	if err := x.req.ReadBody(x.guard.options.BodyTimeout, &x.spool); err != nil {
		return err
	}
	x.spool.pointTo(&x.parts.Body)
	return nil
}

// completeRequest fills in the rest of the engine's request. A retry that is found among the recent requests skips this work.
func (x *exchange) completeRequest() error {
	g, r := x.guard, &x.request
	r.Method, r.Path, r.HoldResult = x.parts.Method, x.parts.Path, true
	r.SecretScope, r.TrustedScope, r.Recover = g.secretScope, g.trusted, g.recover
	if g.options.Strategy != StrategyToken { // a token has set a policy of its own
		r.Policy = g.options.Policy
	}
	if err := x.fingerprint(); err != nil {
		return err
	}
	if g.options.Strategy == StrategyDigest {
		x.nameByDigest()
	}
	r.Labels = x.labels()
	return nil
}

// fingerprint hashes the request, and finds the values of the sources in its body on the way.
// A webhook has no fingerprint, because a sender may change a delivery between retries.
func (x *exchange) fingerprint() (err error) {
	if x.fingerprinted {
		return nil
	}
	x.fingerprinted = true
	if x.guard.options.Strategy == StrategyWebhook {
		x.parts.Found = fingerprint.Found{}
		return nil
	}
	x.request.Fingerprint, err = x.guard.fingerprinter.Sum(&x.parts)
	if err != nil {
		return x.spool.failed(err)
	}
	return nil
}
