package integration_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/store/sqlitestore"
)

var writeFixture = flag.String("write-fixture", "", "write this release's records to a new `file`, for later releases to open")

// A fixture is never rewritten: each must open in every later release.
func TestEveryStoredFormatStillOpens(t *testing.T) {
	if *writeFixture != "" {
		sendStoredRequests(t, *writeFixture, true)
	}
	fixtures := testkit.Must(filepath.Glob("testdata/format*.db"))
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, fixture := range fixtures {
		path := filepath.Join(t.TempDir(), "idem.db")
		testkit.Check(os.WriteFile(path, testkit.Must(os.ReadFile(fixture)), 0o600))
		want := []string{
			`201 map[Content-Type:[text/plain] Idempotent-Replayed:[true] Link:[a b] Trailer:[X-Sum] Vary:[Origin Accept]] paid map[X-Sum:[42]]`,
			"410 result-not-stored", "500 outcome-unknown", "409 caller-mismatch", "[1 2] <nil>", "[] declined", "shop key acct k-ok POST /ok [{order 7}] done",
		}
		if got := sendStoredRequests(t, path, false); strings.Join(got, "\n") != strings.Join(want, "\n") {
			t.Errorf("%s gives:\n%s", fixture, strings.Join(got, "\n"))
		}
	}
}

func storedHandler(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/panic":
		panic("boom")
	case "/large":
		_, _ = io.WriteString(w, strings.Repeat("x", 99))
		return
	}
	w.Header().Set("Content-Type", "text/plain")
	w.Header()["Link"] = []string{"a", "b"}
	w.Header().Add("Vary", "Accept")
	w.Header().Set("Trailer", "X-Sum")
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, "paid")
	w.Header().Set("X-Sum", "42")
}

func sendStoredRequests(t *testing.T, path string, mayRun bool) (answers []string) {
	t.Helper()
	store := testkit.Must(sqlitestore.Open(t.Context(), path))
	engine := testkit.NewInstance(t, store, idem.Options{
		Namespace: "shop", Instance: "fixture", Policy: idem.Policy{Retention: idem.Forever, KeepUnknown: idem.Forever},
	})
	defer func() { testkit.Check(errors.Join(engine.Shutdown(t.Context()), store.Close())) }()
	run := func() {
		if !mayRun {
			t.Error("stored work ran again")
		}
	}
	guard := testkit.Must(idemhttp.New(engine.Engine, idemhttp.Options{ScopeFrom: []string{"header:X-Account"}, Labels: []string{"json:order"}, MaxResponseBytes: 9}))
	handler := guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { run(); storedHandler(w, r) }))
	for _, request := range [][2]string{{"ok", "alice"}, {"large", "alice"}, {"panic", "alice"}, {"ok", "bob"}} {
		w := httptest.NewRecorder()
		w.Header().Set("Vary", "Origin")
		handler.ServeHTTP(w, testkit.NewRequest(t.Context(), "POST", "http://api.example/"+request[0]+"?b=2&a=1", `{"order":7,"amount":1}`,
			"Idempotency-Key: k-"+request[0], "X-Account: acct", "Authorization: "+request[1]))
		if got := testkit.Read(w.Result()); got.Code() != "" {
			answers = append(answers, fmt.Sprint(got.Status, " ", got.Code()))
		} else {
			answers = append(answers, fmt.Sprint(got.Status, got.Header, " "+got.Body+" ", got.Trailer))
		}
	}
	for _, failure := range []error{nil, errors.New("declined")} {
		call := idem.Call{Op: "charge", Key: fmt.Sprint(failure), Input: map[string]int{"amount": 1}}
		value, err := idem.Do(t.Context(), engine.Engine, call, func(context.Context) ([]int, error) { run(); return []int{1, 2}, failure })
		answers = append(answers, fmt.Sprint(value, err))
	}
	info := testkit.Must(testkit.Must(store.List(t.Context(), idem.Query{Limit: 1})).Records[0].Info())
	return append(answers, fmt.Sprintf("%s %s %s %s %s %s %v %s", info.Namespace, info.Strategy, info.Scope, info.Key, info.Method, info.Path, info.Labels, info.State))
}
