package gateway_test

import (
	"encoding/json"
	"net/url"
	"testing"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

func (r *rig) token(path string, headers ...string) string {
	r.Helper()
	if path != "" {
		path = "?path=" + url.QueryEscape(path)
	}
	var token idemhttp.Token
	answer := r.send("POST", "/_idem/tokens"+path, "", headers...).WantFresh(r, 200).WantHeader(r, "Cache-Control", "no-store").WantText(r, `"expires_at":"20`)
	testkit.Check(json.Unmarshal([]byte(answer.Body), &token))
	return "Idempotent-Token: " + token.Value
}

func TestTokenIsForTheDefaultScopeOrThatOfTheNamedRoute(t *testing.T) {
	r := start(t, `
cors_origins: https://shop.example
routes:
  - {match: POST /checkout, strategy: token}
  - {match: POST /donate, strategy: token}
  - {match: POST /cart, strategy: token, scope: "cookie:sid"}
  - {match: "PUT /accounts/{id}", strategy: token, scope: "path:id"}
`, created)
	token := r.token("")
	r.send("POST", "/cart", "{}", token, "Cookie: sid=1").WantRefusal(t, 400, "token-invalid", false)
	first := r.send("POST", "/checkout", "{}", token).WantFresh(t, 201)
	r.send("POST", "/checkout", "{}", token).WantReplayOf(t, first)
	r.send("POST", "/donate", "{}", token).WantRefusal(t, 422, "key-reused", false)

	token = r.token("/cart", "Cookie: sid=1")
	r.send("POST", "/cart", "{}", token, "Cookie: sid=2").WantRefusal(t, 400, "token-invalid", false)
	r.send("POST", "/cart", "{}", token, "Cookie: sid=1; seen=1").WantFresh(t, 201)

	token = r.token("/accounts/7?step=2")
	r.send("PUT", "/accounts/8", "{}", token).WantRefusal(t, 400, "token-invalid", false)
	r.send("PUT", "/accounts/7", "{}", token).WantFresh(t, 201)

	r.send("POST", "/_idem/tokens?path=/cart", "").WantRefusal(t, 400, "scope-missing", false)
	r.send("POST", "/_idem/tokens?path=cart", "").WantRefusal(t, 400, "token-invalid", false).WantText(t, "?path=/checkout")
	r.send("GET", "/_idem/tokens", "").WantFresh(t, 405)
	r.wantRuns(3)
	r.send("OPTIONS", "/checkout", "", "Origin: https://shop.example", "Access-Control-Request-Method: POST", "Access-Control-Request-Headers: idempotent-token").
		WantHeader(t, "Access-Control-Allow-Headers", "Idempotency-Key, Idempotent-Token")
}

func TestDigestAndResourceRoutes(t *testing.T) {
	r := start(t, `
routes:
  - {match: POST /transfers, strategy: digest, scope: "cookie:sid", ignore: "json:nonce"}
  - {match: POST /likes, strategy: digest, scope: "cookie:sid", on_duplicate: replay}
  - {match: "POST /orders/{n}", strategy: resource, id: "path:n", on_duplicate: reject}
`, created)
	const ada = "Cookie: sid=ada"
	r.send("POST", "/transfers", `{"nonce":1}`, ada).WantFresh(t, 201)
	r.send("POST", "/transfers", `{"nonce":2}`, ada).WantRefusal(t, 409, "duplicate", false)
	first := r.send("POST", "/likes", "{}", ada).WantFresh(t, 201)
	r.send("POST", "/likes", "{}", ada).WantReplayOf(t, first)
	r.send("POST", "/orders/7", "{}").WantFresh(t, 201)
	r.send("POST", "/orders/7", "{}").WantRefusal(t, 409, "duplicate", false)
	r.wantRuns(3)
}
