package gateway_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

func (r *rig) askAdmin(path string, headers ...string) testkit.Answer {
	return testkit.Send(testkit.Client(), testkit.NewRequest(r.Context(), "GET", r.admin+path, "", headers...))
}

func TestMetricsNameRoutesByTheirPatterns(t *testing.T) {
	r := start(t, "admin_listen: 127.0.0.1:0\nadmin_token: hunter2\nroutes:\n- match: POST /stock/{sku}\n  lock: path:sku\n", created)
	for _, path := range []string{"/stock/tea", "/stock/tea", "/stock/pot", "/anything"} {
		r.send("POST", path, "{}", "Idempotency-Key: "+path)
	}
	r.upstream.Close()
	r.post().WantRefusal(t, 502, "upstream-unavailable", true)
	if got := r.askAdmin("/metrics"); got.Status != http.StatusUnauthorized {
		t.Errorf("without the token the metrics answer %d", got.Status)
	}
	for _, line := range []string{
		`idem_requests_total{outcome="executed",route="POST /stock/{sku}",strategy="key"} 2`,
		`idem_requests_total{outcome="replayed",route="POST /stock/{sku}",strategy="key"} 1`,
		`idem_requests_total{outcome="executed",route="default",strategy="key"} 1`,
		`idem_requests_total{outcome="upstream-unavailable",route="default",strategy="key"} 1`,
		`idem_lock_wait_seconds_count{outcome="granted"} 2`, "idem_unknown_records 0",
	} {
		testkit.Eventually(t, line, func() bool {
			return strings.Contains(r.askAdmin("/metrics", "Authorization: Bearer hunter2").Body, line)
		})
	}
}

func TestSpanStandsBetweenTheCallersAndTheUpstreams(t *testing.T) {
	const traceID, callerSpan = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	var exported testkit.Log
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/traces" {
			testkit.Must(io.Copy(&exported, r.Body))
		}
	}))
	defer collector.Close()
	r := start(t, "traces_url: "+collector.URL+"/v1/traces", created)
	first := r.post("Traceparent: 00-" + traceID + "-" + callerSpan + "-01")
	r.post().WantReplayOf(t, first)
	testkit.Check(r.stop())
	sent := strings.Split(r.seen().Header.Get("Traceparent"), "-")
	if sent[1] != traceID || sent[2] == callerSpan {
		t.Fatalf("the upstream got %q", sent)
	}
	// Once as the run's own span, and once in the replay's link.
	if count := bytes.Count([]byte(exported.String()), testkit.Must(hex.DecodeString(sent[2]))); count != 2 || !exported.Has("replayed") {
		t.Errorf("the span is named %d times in %q", count, &exported)
	}
}

func TestCallerIsToldTheStateOfItsOwnKeys(t *testing.T) {
	const alice, bob = "Authorization: alice", "Authorization: bob"
	finish := make(chan struct{})
	r := start(t, "routes:\n- match: POST /pay\n  scope: header:X-Account\n- match: PUT /shops/{shop}\n  scope: path:shop\n", func(w http.ResponseWriter, request *http.Request) {
		switch request.URL.Path {
		case "/slow":
			<-finish
		case "/lost":
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	want := func(key string, status int, state string, headers ...string) {
		t.Helper()
		if got := r.send("GET", "/_idem/keys/"+key, "", headers...); got.Status != status || !strings.Contains(got.Body, `"state":"`+state+`"`) {
			t.Errorf("%s with %q gave %d %s", key, headers, got.Status, got.Body)
		}
	}
	r.send("POST", "/other", "{}", alice, "Idempotency-Key: a//b c")
	r.send("POST", "/lost", "{}", alice, "Idempotency-Key: lost")
	r.send("PUT", "/shops/7", "{}", alice, "Idempotency-Key: shop")
	r.post(alice, "X-Account: 1")
	go r.send("POST", "/slow", "{}", alice, "Idempotency-Key: slow")
	defer close(finish)
	testkit.Eventually(t, "the slow request", func() bool { return r.runs.Load() == 5 })

	want("a%2F%2Fb%20c", 200, "done", alice)
	want("lost", 200, "unknown", alice)
	want("slow", 200, "running", alice)
	want("k", 200, "done", alice, "X-Account: 1")
	want("shop?path=/shops/7", 200, "done", alice)
	want("k", 404, "absent", alice, "X-Account: 2")
	want("k", 404, "absent", bob, "X-Account: 1")
	want("lost", 404, "absent")
	want("new", 404, "absent", alice)
	r.send("GET", "/_idem/keys/", "").WantRefusal(t, 400, "key-invalid", false)
	r.send("GET", "/_idem/keys/k?path=/pay", "", alice).WantRefusal(t, 400, "scope-missing", false)
	r.wantRuns(5)
}

func TestRecoverURLSettlesOnlyOnAnExplicitVerdict(t *testing.T) {
	var answer atomic.Pointer[http.HandlerFunc]
	var question struct {
		Key, Path string
		Labels    map[string]string
	}
	application := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		testkit.Check(json.NewDecoder(r.Body).Decode(&question))
		(*answer.Load())(w, r)
	}))
	defer application.Close()
	says := func(status int, body string) {
		answer.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			say(w, body)
		})))
	}
	var lost atomic.Bool
	lost.Store(true)
	url := strings.Replace(application.URL, "//", "//app:hunter2@", 1) + "/recover?key=hunter2"
	r := start(t, "timeout: 500ms\nlabels: [json:amount]\nrecover_url: "+url, func(w http.ResponseWriter, request *http.Request) {
		if lost.Load() {
			w.WriteHeader(http.StatusGatewayTimeout)
			return
		}
		created(w, request)
	})
	says(200, `{"outcome":"unknown"}`)
	r.post()
	r.send("POST", "/pay", "{}", "Idempotency-Key: other")
	lost.Store(false)
	says(404, `{"outcome":"never_happened"}`)
	testkit.Eventually(t, "the question", func() bool { return r.post().Code() == "outcome-unknown" && r.logs.Has("answered 404") })
	for body, status := range map[string]int{`{"outcome":"unknown"}`: 200, "{}": 200, "<html>": 200, `{"outcome":"happened"}`: 200, "": 307} {
		says(status, body)
		r.post().WantRefusal(t, 500, "outcome-unknown", false)
	}
	says(200, `{"outcome":"happened","status":201,"headers":{"location":"/pay/1"},"body":"paid"}`)
	for range 2 {
		r.post().WantReplayOf(t, testkit.Answer{Status: 201, Body: "paid"}).WantHeader(t, "Location", "/pay/1")
		says(200, `{"outcome":"never_happened"}`)
	}
	r.wantRuns(2)
	if question.Key != "k" || question.Path != "/pay" || question.Labels["amount"] != "1" {
		t.Errorf("the application was asked %+v", question)
	}
	testkit.Eventually(t, "a second run", func() bool { return r.send("POST", "/pay", "{}", "Idempotency-Key: other").Status == 201 })
	r.wantRuns(3)
	if r.logs.Has("hunter2") {
		t.Errorf("the log has the secret: %s", &r.logs)
	}
}
