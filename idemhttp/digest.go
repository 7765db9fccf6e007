package idemhttp

import "encoding/hex"

// Digest returns a guard for clients that cannot be changed to send a key. For an hour, a request gets 409 duplicate if
// it equals an earlier request in the same scope, apart from the ignored fields. After a 4xx the request may be sent again.
//
// It panics if the guard has no scope, or a field is malformed. [Guard.With] returns that error instead.
func (g *Guard) Digest(ignore ...string) *Guard {
	return g.derive(StrategyDigest, func(o *Options) { o.Ignore = append(o.Ignore, ignore...) })
}

// nameByDigest names the record by the request's fingerprint.
func (x *exchange) nameByDigest() { x.request.Key = hex.EncodeToString(x.request.Fingerprint[:]) }
