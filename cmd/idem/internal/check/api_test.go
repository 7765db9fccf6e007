package check_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

// api is a payment service that is idempotent by hand, unless a field gives it a fault.
type api struct {
	keyHeader      string // Idempotency-Key
	replayHeader   string
	reusedStatus   int // 422
	inFlightStatus int // 409
	wantsQuotes    bool
	refusesRepeats bool
	// answer writes the response for the charge with this number.
	answer func(w http.ResponseWriter, r *http.Request, charge int)

	ignoresKeys, ignoresBody, ignoresCaller bool
	// beforeClaim runs between the look-up of a new key and its claim, which are then no longer one step.
	beforeClaim func()
	// afterHangUp replaces the storing of a result, for a caller that has hung up.
	afterHangUp func(a *api, w http.ResponseWriter, r *http.Request, key string, charge int)

	mu      sync.Mutex
	records map[string]*record
	charges int
}

type record struct {
	body   string
	charge int // 0 while it runs
}

func (a *api) start(t *testing.T) string {
	a.records = map[string]*record{}
	if a.answer == nil {
		a.answer = answers(`{"id":"ch_#","status":"paid"}`)
	}
	return serve(t, a.ServeHTTP)
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// answers puts the charge's number in place of #.
func answers(text string) func(http.ResponseWriter, *http.Request, int) {
	return func(w http.ResponseWriter, _ *http.Request, charge int) {
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, strings.ReplaceAll(text, "#", fmt.Sprint(charge)))
	}
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	key := r.Header.Get(cmp.Or(a.keyHeader, "Idempotency-Key"))
	if key == "" || a.wantsQuotes != strings.HasPrefix(key, `"`) {
		http.Error(w, "bad key", http.StatusBadRequest)
		return
	}
	if !a.ignoresCaller {
		key += r.Header.Get("Authorization")
	}
	switch earlier, charge := a.claim(key, string(body)); {
	case charge > 0:
		a.run(w, r, key, charge)
	case earlier.body != string(body) && !a.ignoresBody:
		http.Error(w, "key reused", cmp.Or(a.reusedStatus, http.StatusUnprocessableEntity))
	case earlier.charge == 0 || a.refusesRepeats:
		http.Error(w, "key in use", cmp.Or(a.inFlightStatus, http.StatusConflict))
	default:
		if name, value, found := strings.Cut(a.replayHeader, ": "); found {
			w.Header().Set(name, value)
		}
		a.answer(w, r, earlier.charge)
	}
}

func (a *api) claim(key, body string) (earlier record, charge int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if found := a.records[key]; found != nil && !a.ignoresKeys {
		return *found, 0
	}
	if a.beforeClaim != nil {
		a.mu.Unlock()
		a.beforeClaim()
		a.mu.Lock()
	}
	a.charges++
	a.records[key] = &record{body: body}
	return record{}, a.charges
}

// The charges of a check: the first request, two with fresh keys, three bursts, the changed body's
// control, one before the hang-up and then its own. Knowing them lets a fault wait for its probe.
const (
	chargesBeforeBursts = 3
	chargeOfHangUp      = 9
)

func (a *api) run(w http.ResponseWriter, r *http.Request, key string, charge int) {
	if a.afterHangUp != nil && charge == chargeOfHangUp {
		<-r.Context().Done()
		a.afterHangUp(a, w, r, key, charge)
		return
	}
	a.mu.Lock()
	a.records[key].charge = charge
	a.mu.Unlock()
	a.answer(w, r, charge)
}

func (a *api) forget(key string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.records, key)
}
