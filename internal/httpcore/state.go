package httpcore

import (
	"net/http"

	"github.com/idem/idem"
)

// KeyState returns the state of the record that the caller of req has for a key. Close must follow.
func (x *Exchange) KeyState(core *Core, req Request, key string) (_ idem.State, err error) {
	x.collectHeaders(core, req)
	x.attach(core, req, http.MethodGet)
	r := &x.request
	if r.Key, err = core.parseKey([]string{key}); err != nil {
		return idem.Absent, err
	} else if err := x.readCaller(); err != nil {
		return idem.Absent, err
	}
	r.Strategy, r.TrustedScope = string(Key), core.trusted
	return core.engine.State(r)
}
