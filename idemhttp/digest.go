package idemhttp

import "encoding/hex"

// Digest returns a guard for clients that cannot be changed. For an hour, a request that is the same
// as an earlier one in its scope, but for the ignored fields, gets 409 duplicate. A 4xx frees it.
//
// It panics if the guard has no scope, or a field is malformed. [Guard.With] returns that error instead.
func (g *Guard) Digest(ignore ...string) *Guard {
	return g.derive(StrategyDigest, func(o *Options) { o.Ignore = append(o.Ignore, ignore...) })
}

// nameByDigest names the record by the request's fingerprint.
func (x *exchange) nameByDigest() { x.request.Key = hex.EncodeToString(x.request.Fingerprint[:]) }
