package idemhttp_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

// Tokens are random, so an input is an edit to a fresh one.
func FuzzOnlyTheIssuedTokenRunsAndOnlyForItsCaller(f *testing.F) {
	const issuedScope, issuedCredential = "shop", "alice"
	f.Add(uint8(0), uint8(0), "", issuedScope, issuedCredential)
	f.Add(uint8(60), uint8(0), "\r\n", issuedScope, issuedCredential)
	f.Add(uint8(59), uint8(1), "A", issuedScope, issuedCredential)
	f.Add(uint8(30), uint8(4), "\n\n\n\n", issuedScope, issuedCredential)
	f.Add(uint8(0), uint8(0), "", "shopa", "lice")
	engine := testkit.NewInstance(f, testkit.MemoryStore(f), idem.Options{}).Engine
	guard := testkit.Must(idemhttp.New(engine, idemhttp.Options{Strategy: idemhttp.StrategyToken, ScopeFrom: []string{"header:Shop"}}))
	// A 4xx leaves no record, so that a long run does not fill the store.
	handler := guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }))
	f.Fuzz(func(t *testing.T, at, removed uint8, inserted, scope, credential string) {
		request := func(scope, credential string) *http.Request {
			r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/checkout", nil)
			r.Header = http.Header{"Shop": {scope}, "Authorization": {credential}}
			return r
		}
		issued := testkit.Must(guard.IssueToken(request(issuedScope, issuedCredential))).Value
		sent := issued[:min(int(at), len(issued))] + inserted + issued[min(int(at)+int(removed), len(issued)):]
		r, w := request(scope, credential), httptest.NewRecorder()
		r.Header.Set(idemhttp.TokenHeader, sent)
		handler.ServeHTTP(w, r)

		want := http.StatusBadRequest
		if strings.TrimSpace(sent) == issued && scope == issuedScope && credential == issuedCredential {
			want = http.StatusTeapot
		}
		if w.Code != want {
			t.Fatalf("%q for %q gave %d %s", sent, issued, w.Code, w.Body)
		}
	})
}
