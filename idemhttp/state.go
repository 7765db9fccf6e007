package idemhttp

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/idem/idem"
)

// StateHandler tells a caller the state of its own key, as {"key", "state"}, and runs nothing. It answers 404 if that
// caller has no such record. Its pattern must end in {key...}. It identifies the caller as this guard does,
// and then as each of the other guards does, until it finds a record.
func (g *Guard) StateHandler(others ...*Guard) http.Handler {
	guards := append([]*Guard{g}, others...)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.PathValue("key")
		state, err := stateOf(guards, r, key)
		if err != nil {
			g.writeRefusal(w, r, g.refusalFor(err))
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		if state == idem.Absent {
			w.WriteHeader(http.StatusNotFound)
		}
		_ = json.NewEncoder(w).Encode(map[string]string{"key": key, "state": state.String()}) // the client has gone
	})
}

// stateOf asks each guard in turn. It returns an error, and not a plain Absent, if the store has failed or no guard could identify the caller.
func stateOf(guards []*Guard, r *http.Request, key string) (_ idem.State, refusal error) {
	asked := false
	for _, guard := range guards {
		state, err := guard.keyState(r, key)
		switch {
		case state != idem.Absent || errors.Is(err, idem.ErrStoreUnavailable) || errors.Is(err, idem.ErrUpstreamUnavailable):
			return state, err
		case err == nil:
			asked = true
		case refusal == nil:
			refusal = err
		}
	}
	if asked {
		return idem.Absent, nil
	}
	return idem.Absent, refusal
}

// keyState returns the state of the record that the caller of r has for a key.
func (g *Guard) keyState(r *http.Request, key string) (_ idem.State, err error) {
	x := g.newHTTPExchange(nil, r, handlerChain{})
	defer x.Close()
	x.collectHeaders(&x.view)
	x.readTarget(http.MethodGet)
	x.request.Strategy, x.request.TrustedScope = string(StrategyKey), g.trusted
	x.request.Key, err = g.parseKey([]string{key})
	if err != nil {
		return idem.Absent, err
	}
	if err := x.readCaller(); err != nil {
		return idem.Absent, err
	}
	return g.engine.State(&x.request)
}
