package idemadmin_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/idem/idem"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/internal/testkit"
)

// desk is the API on one instance, in a bubble.
type desk struct {
	*testing.T
	testkit.Instance
	store idem.Store
	api   http.Handler
}

func atDesk(t *testing.T, test func(*desk)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		d := &desk{T: t, store: testkit.MemoryStore(t)}
		d.Instance = testkit.NewInstance(t, d.store, idem.Options{Namespace: "shop"})
		d.api = testkit.Must(idemadmin.New(d.Engine, idemadmin.Options{}))
		test(d)
	})
}

func localRequest(ctx context.Context, method, target, body string, headers ...string) *http.Request {
	r := testkit.NewRequest(ctx, method, "http://localhost"+target, body, headers...)
	r.RemoteAddr = "127.0.0.1:1"
	return r
}

func answerOf(handler http.Handler, r *http.Request) testkit.Answer {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return testkit.Read(w.Result())
}

func get[T idemadmin.Page | idemadmin.Record | idemadmin.Overview](d *desk, target string) (value T) {
	d.Helper()
	testkit.Check(json.Unmarshal([]byte(answerOf(d.api, localRequest(d.Context(), "GET", "/api/"+target, "")).WantFresh(d, 200).Body), &value))
	return value
}

func (d *desk) list(query string) (records []idemadmin.Record) {
	d.Helper()
	for after := ""; ; {
		page := get[idemadmin.Page](d, "records?limit=2&"+query+"&after="+after)
		if records, after = append(records, page.Records...), page.Next; after == "" {
			return records
		}
	}
}

func (d *desk) ref(key string) idemadmin.Ref {
	d.Helper()
	record := d.list("key=" + key)[0]
	return idemadmin.Ref{ID: record.ID, Version: record.Version}
}

func (d *desk) change(action string, change idemadmin.Change, status int, text string) {
	d.Helper()
	r := localRequest(d.Context(), "POST", "/api/records/"+action, string(testkit.Must(json.Marshal(change))))
	if got := answerOf(d.api, r).WantFresh(d, status).WantText(d, text); strings.Contains(got.Body, `"error"`) != strings.Contains(text, `"error"`) {
		d.Fatalf("got %s", got.Body)
	}
}

func refs(all ...idemadmin.Ref) idemadmin.Change { return idemadmin.Change{Records: all} }

func resolving(body string, all ...idemadmin.Ref) idemadmin.Change {
	return idemadmin.Change{Records: all, Result: &idemadmin.Result{Status: 200, Body: []byte(body)}}
}

func charge(ctx context.Context, engine *idem.Engine, key string, work func() (string, error)) (string, error) {
	call := idem.Call{Op: "charge", Key: key, Labels: []idem.Label{{Name: "order", Value: "no-" + key}}}
	return idem.Do(ctx, engine, call, func(context.Context) (string, error) { return work() })
}

func ran() (string, error)  { return "ran", nil }
func lost() (string, error) { return "", idem.Uncertain(errors.New("lost")) }

func (d *desk) leave(work func() (string, error), keys ...string) {
	for _, key := range keys {
		_, _ = charge(d.Context(), d.Engine, key, work)
	}
}

// wantRetry takes the value that a retry gets, or its refusal.
func (d *desk) wantRetry(key, want string) {
	d.Helper()
	if got, err := charge(d.Context(), d.Engine, key, ran); got != want && !errors.Is(err, idem.Code(want)) {
		d.Fatalf("a retry of %s got %q, %v; want %s", key, got, err, want)
	}
}
