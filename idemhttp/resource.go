package idemhttp

import (
	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
)

// Resource returns a guard for requests that carry their own id, such as "json:order_id". For 30
// days a repeat gets the first body, with 200 for a first 201. A 4xx frees the id.
//
// It panics if a source is malformed. [Guard.With] returns that error instead.
func (g *Guard) Resource(id ...string) *Guard {
	return g.derive(StrategyResource, func(o *Options) { o.ID = id })
}

// readID names the record by the path and the values of the id's sources.
func (x *exchange) readID() (err error) {
	r := &x.request
	r.Op = fingerprint.CleanPath(x.parts.Path)
	r.Key, err = x.join(x.guard.id, refuseID)
	if x.guard.secretID {
		r.Key = idem.Conceal(r.Key)
	}
	return err
}

func refuseID(place string, several bool) error { return refuseName(place, several, "is its id") }
