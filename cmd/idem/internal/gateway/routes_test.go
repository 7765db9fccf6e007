package gateway_test

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

func TestRoutesChooseSettings(t *testing.T) {
	r := start(t, `
on_duplicate: reject
routes:
  - match: POST /payments
    required: true
  - match: POST /accounts/{id}/orders
    scope: path:id
    on_duplicate: replay
  - match: /api/
    required: true
  - match: /api/orders/
    required: true
  - match: /internal/
    strategy: off
  - match: POST admin.example/pay
    required: true
  - match: POST /legacy
    outcome: {from: "json:code", release: [401, 1001], unknown: [9999]}
`, func(w http.ResponseWriter, r *http.Request) { say(w, `{"code":`+r.Header.Get("X-Code")+`}`) })

	for _, target := range []string{"/payments", "//payments", "/x/../payments", "/%70ayments?a=1", "/payments/", "/api", "/api/orders", "/Payments", "/%50AYMENTS/"} {
		r.raw("POST "+target+" HTTP/1.1\r\nHost: h\r\n\r\n").WantRefusal(t, 400, "key-missing", false)
	}
	r.send("POST", "/pay", "", "Host: admin.example:8080").WantRefusal(t, 400, "key-missing", false)
	r.wantRuns(0)

	first := r.send("POST", "/accounts/1/orders", "", theKey).WantFresh(t, 200)
	r.send("POST", "/accounts/2/orders", "", theKey).WantFresh(t, 200)
	r.send("POST", "/accounts/1/orders", "", theKey).WantReplayOf(t, first)
	r.send("POST", "/internal/job", "", theKey).WantFresh(t, 200)
	r.send("POST", "/internal/job", "", theKey).WantFresh(t, 200)
	r.send("PUT", "/payments", "", theKey).WantFresh(t, 200)
	r.send("PUT", "/payments", "", theKey).WantRefusal(t, 409, "duplicate", false)
	r.send("POST", "/payments", "", theKey).WantRefusal(t, 422, "key-reused", false)

	r.send("POST", "/legacy", "", "Idempotency-Key: l", "X-Code: 1001").WantFresh(t, 200)
	r.send("POST", "/legacy", "", "Idempotency-Key: l", "X-Code: 9999").WantFresh(t, 200)
	r.send("POST", "/legacy", "", "Idempotency-Key: l", "X-Code: 0").WantRefusal(t, 500, "outcome-unknown", false)
}

func TestCORSCoversEveryRoutesKeyHeader(t *testing.T) {
	r := start(t, "cors_origins: [https://shop.example]\nroutes:\n- match: /v2/\n  key_header: X-Request-Key", created)
	const origin = "Origin: https://shop.example"
	r.send("OPTIONS", "/v2/pay", "", origin, "Access-Control-Request-Method: POST").WantFresh(t, 204).
		WantHeader(t, "Access-Control-Allow-Headers", "Idempotency-Key, X-Request-Key")
	r.post(origin, "Idempotency-Key: other").WantRefusal(t, 400, "key-invalid", false).WantHeader(t, "Access-Control-Allow-Origin", "https://shop.example")
}

func TestOwnPathsAreNeverForwarded(t *testing.T) {
	r := start(t, "", created)
	r.send("GET", "/_idem/healthz", "").WantFresh(t, 200)
	r.send("GET", "/_idem/readyz", "").WantFresh(t, 200)
	r.send("GET", "/_idem/other", "").WantFresh(t, 404)
	r.wantRuns(0)
	r.send("GET", "/healthz", "").WantFresh(t, 201)
}

func TestAdminListenerIsGuarded(t *testing.T) {
	r := start(t, "admin_listen: 127.0.0.1:0\nadmin_token: hunter2", created)
	r.url = "http://" + regexp.MustCompile(`admin=(\S+)`).FindStringSubmatch(r.logs.String())[1]
	for _, path := range []string{"/healthz", "/readyz", "/_idem/readyz"} {
		r.send("GET", path, "", "Origin: "+r.url).WantFresh(t, 200)
	}
	r.send("GET", "/healthz", "", "Host: localhost:9").WantFresh(t, 200)
	r.send("GET", "/healthz", "", "Host: rebound.example").WantFresh(t, 403)
	r.send("GET", "/healthz", "", "Origin: https://other.example").WantFresh(t, 403)
	r.send("GET", "/other", "", "Authorization: Bearer wrong").WantFresh(t, 401)
	r.send("GET", "/other", "", "Authorization: Bearer hunter2").WantFresh(t, 404)
	if r.logs.Has("hunter2") {
		t.Error("the token is in the log")
	}
}

func TestUsersTextStaysTextInTheLog(t *testing.T) {
	r := start(t, "", created)
	r.send("POST", "/a%0Alevel=ERROR", "", `Idempotency-Key: x" level=ERROR`).WantFresh(t, 201)
	testkit.Check(r.stop())
	if !r.logs.Has(`key="x\" level=ERROR"`) || strings.Contains(r.logs.String(), "\nlevel=") {
		t.Errorf("the log is:\n%s", &r.logs)
	}
}

func TestPathInAnotherSpellingDoesNotGetPastItsRoute(t *testing.T) {
	r := start(t, `
routes:
  - match: POST /hooks/GitHub
    strategy: webhook
    sender: github
    secret: a-secret-of-some-length
  - match: /hooks/
    strategy: off
  - match: /internal/
    strategy: off
  - match: POST /accounts/{id}/orders
    scope: path:id
`, created)
	for _, path := range []string{"/hooks/GitHub", "/hooks/github", "/hooks/GitHub/", "/HOOKS/GITHUB/"} {
		r.send("POST", path, "{}", "X-GitHub-Delivery: 1").WantRefusal(t, 401, "signature-invalid", false)
	}
	first := r.send("POST", "/Internal/job", "", theKey).WantFresh(t, 201)
	r.send("POST", "/Internal/job", "", theKey).WantReplayOf(t, first)
	// An id that looks like a segment of a route keeps its own spelling, and so its own scope.
	r.send("POST", "/accounts/orders/orders", "", theKey).WantFresh(t, 201)
	r.send("POST", "/accounts/Orders/orders", "", theKey).WantFresh(t, 201)
}
