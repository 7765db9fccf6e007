package idemhttp_test

import (
	"net/http"
	"testing"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

const (
	fromShop    = "Origin: https://shop.example"
	allowOrigin = "Access-Control-Allow-Origin"
)

func withCORS(t *testing.T, handler http.HandlerFunc, origins ...string) *service {
	t.Helper()
	s := newService(t, idemhttp.Options{}, handler)
	s.handler = testkit.Must(idemhttp.CORS(origins))(s.handler)
	return s
}

func preflight(s *service, origin string) testkit.Answer {
	return s.send("OPTIONS", "/pay", "", origin, "Access-Control-Request-Method: POST", "Access-Control-Request-Headers: content-type,idempotency-key")
}

func TestListedOriginsMaySendKeysAndReadRefusals(t *testing.T) {
	s := withCORS(t, answers(404), "HTTPS://Shop.example:443/")
	preflight(s, fromShop).WantFresh(t, 204).WantHeader(t, allowOrigin, "https://shop.example").
		WantHeader(t, "Access-Control-Allow-Headers", "content-type, Idempotency-Key, Idempotent-Token").WantHeader(t, "Access-Control-Allow-Credentials")
	s.post(fromShop).WantFresh(t, 404).WantHeader(t, allowOrigin, "https://shop.example").WantHeader(t, "Access-Control-Allow-Credentials")
	s.send("POST", "/other", "", theKey, fromShop).WantRefusal(t, 422, "key-reused", false).WantHeader(t, allowOrigin, "https://shop.example").
		WantHeader(t, "Access-Control-Expose-Headers", "Idempotent-Replayed, Idempotency-Error, X-Should-Retry, Retry-After").
		WantHeader(t, "Access-Control-Allow-Credentials", "true").WantHeader(t, "Vary", "Origin")

	preflight(s, "Origin: https://evil.example").WantFresh(t, 404).WantHeader(t, allowOrigin)
	s.post("Origin: https://evil.example").WantHeader(t, allowOrigin)
}

func TestApplicationsOwnCORSStands(t *testing.T) {
	s := withCORS(t, func(w http.ResponseWriter, r *http.Request) {
		if asked := r.Header.Get("Access-Control-Request-Headers"); asked == "" || asked == "content-type" {
			answers(200, allowOrigin, r.Header.Get("Origin"), "Access-Control-Allow-Headers", "Content-Type",
				"Access-Control-Allow-Methods", "PUT", "Access-Control-Allow-Credentials", "true")(w, r)
		}
	}, "https://shop.example", "https://app.example")
	preflight(s, fromShop).WantHeader(t, "Access-Control-Allow-Headers", "Content-Type, Idempotency-Key, Idempotent-Token").
		WantHeader(t, "Access-Control-Allow-Methods", "PUT").WantHeader(t, "Access-Control-Allow-Credentials", "true")
	first := s.post(fromShop).WantHeader(t, allowOrigin, "https://shop.example")
	s.post("Origin: https://app.example").WantReplayOf(t, first).WantHeader(t, allowOrigin, "https://app.example")
}

func TestAnyOriginGetsNoCredentials(t *testing.T) {
	withCORS(t, created, "*").send("POST", "/pay", "", "Idempotency-Key:", fromShop).
		WantHeader(t, allowOrigin, "https://shop.example").WantHeader(t, "Access-Control-Allow-Credentials")
	for _, origin := range []string{"shop.example", "https://shop.example/cart", "https://*.example", "null"} {
		if _, err := idemhttp.CORS([]string{origin}); err == nil {
			t.Errorf("%q was taken for an origin", origin)
		}
	}
}

func TestOriginThatTheApplicationDeniesGetsNoCredentials(t *testing.T) {
	const credentials = "Access-Control-Allow-Credentials"
	for _, listed := range []string{"*", "https://shop.example"} {
		withCORS(t, answers(200, credentials, "true"), listed).send("GET", "/me", "", fromShop).WantHeader(t, credentials)
		s := withCORS(t, answers(200, allowOrigin, "https://app.example", credentials, "true"), listed)
		s.post(fromShop).WantHeader(t, allowOrigin, "https://app.example")
		s.post(fromShop).WantHeader(t, allowOrigin, "https://shop.example").WantHeader(t, credentials)
	}
}
