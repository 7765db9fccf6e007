//go:build unix

package outside_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/idem/idem/internal/testkit"
)

const theKey = "Idempotency-Key: k"

func fresh(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, rand.Text()) }

func signed[K any](method jwt.SigningMethod, key K, kid string, claims jwt.MapClaims) string {
	token := jwt.NewWithClaims(method, claims)
	token.Header["kid"], claims["jti"] = kid, rand.Text()
	return testkit.Must(token.SignedString(key))
}

func bearer(key int, claims jwt.MapClaims) string {
	return "Authorization: Bearer " + signed(jwt.SigningMethodRS256, rsaKeys()[key], fmt.Sprint("key-", key), claims)
}

// issuer serves the keys with these numbers, behind some that are of no use.
func issuer(t *testing.T, up *atomic.Bool, fetches *atomic.Int32, keys ...int) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if fetches.Add(1); !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintf(w, `{"keys":[{"kty":"AKP","kid":"new"},{"kty":"oct","kid":"shared","k":%q}`, base64.RawURLEncoding.EncodeToString([]byte(secret(0))))
		for _, key := range keys {
			fmt.Fprintf(w, `,{"kty":"RSA","use":"sig","alg":"RS256","kid":"key-%d","e":"AQAB","n":%q}`, key, base64.RawURLEncoding.EncodeToString(rsaKeys()[key].N.Bytes()))
		}
		fmt.Fprint(w, "]}")
	}))
	t.Cleanup(server.Close)
	return server.URL + "/?token=hunter2"
}

func TestJWTScopeLetsARefreshedTokenReplayAndNobodyElse(t *testing.T) {
	var up atomic.Bool
	var fetches atomic.Int32
	r := start(t, "scope: jwt:sub\njwt_issuer: us\njwt_audience: [shop]\njwks_url: "+issuer(t, &up, &fetches, 0, 1), fresh)
	claims := func(changes ...any) jwt.MapClaims {
		c := jwt.MapClaims{"sub": "ada", "iss": "us", "aud": []string{"mail", "shop"}, "exp": time.Now().Add(time.Hour).Unix()}
		for i := 0; i < len(changes); i += 2 {
			c[fmt.Sprint(changes[i])] = changes[i+1]
		}
		return c
	}
	r.post("{}", theKey, bearer(0, claims())).WantRefusal(t, 502, "upstream-unavailable", true)
	up.Store(true)
	var first testkit.Answer
	testkit.Eventually(t, "the keys", func() bool {
		first = r.post("{}", theKey, bearer(0, claims()))
		return first.Status == 200
	})
	r.post("{}", theKey, strings.Replace(bearer(1, claims()), "Bearer", "bearer ", 1), "Cookie: new").WantReplayOf(t, first)
	r.post("{}", theKey, bearer(0, claims("sub", 42))).WantFresh(t, 200)

	before, start := fetches.Load(), time.Now()
	for why, header := range map[string]string{
		"does not match": bearer(2, claims()),
		"signature":      "Authorization: " + signed(jwt.SigningMethodRS256, rsaKeys()[2], "key-0", claims()),
		"configured":     "Authorization: " + signed(jwt.SigningMethodHS256, []byte(asPEM(rsaKeys()[0])), "key-0", claims()),
		"keys":           "Authorization: " + signed(jwt.SigningMethodHS256, []byte(secret(0)), "shared", claims()),
		"not a signed":   "Authorization: " + signed(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, "", claims()),
		"JWT":            "Authorization: Basic YWRhOg==",
		"expired":        bearer(0, claims("exp", time.Now().Add(-time.Minute).Unix())),
		"not valid yet":  bearer(0, claims("nbf", time.Now().Add(time.Hour).Unix())),
		"malformed":      bearer(0, claims("exp", "never")),
		"issuer":         bearer(0, claims("iss", "them")),
		"audience":       bearer(0, claims("aud", "mail")),
		"more than":      bearer(0, claims("pad", strings.Repeat("x", 40_000))),
	} {
		r.post("{}", theKey, header).WantRefusal(t, 401, "signature-invalid", false).WantText(t, why)
	}
	r.post("{}", theKey).WantRefusal(t, 400, "scope-missing", false)
	r.post("{}", theKey, bearer(0, claims("sub", ""))).WantRefusal(t, 400, "scope-missing", false)
	r.wantRuns(2)
	logs := r.stop()
	if logs.Has("hunter2") || fetches.Load()-before > 1+int32(time.Since(start)/(5*time.Second)) {
		t.Errorf("%d fetches, and the log is %s", fetches.Load()-before, logs)
	}
}

func TestJWTIsVerifiedByAKeyAndItsClaimsAreFoundByName(t *testing.T) {
	ec := testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	r := start(t, fmt.Sprintf("scope: [jwt:org.id, 'jwt:https://shop.example/user']\njwt_from: cookie:session\njwt_secret: %s\njwt_public_key: [%q, %q]",
		secret(0), asPEM(ec), write(t, asPEM(edKey(0)))), fresh)
	claims := func(org uint64) jwt.MapClaims {
		return jwt.MapClaims{"org": map[string]uint64{"id": org}, "https://shop.example/user": "ada"}
	}
	const org = 1 << 60 // which a float could not tell from the next
	first := r.post("{}", theKey, "Cookie: session="+signed(jwt.SigningMethodES256, ec, "a", claims(org))).WantFresh(t, 200)
	r.post("{}", theKey, "Cookie: session="+signed(jwt.SigningMethodEdDSA, edKey(0), "", claims(org))).WantReplayOf(t, first)
	r.post("{}", theKey, "Cookie: session="+signed(jwt.SigningMethodHS256, []byte(secret(0)), "", claims(org+1))).WantFresh(t, 200)
	r.post("{}", theKey, "Cookie: session="+signed(jwt.SigningMethodES256, ec, "", jwt.MapClaims{"aud": "mail"})).WantRefusal(t, 401, "signature-invalid", false)
}

func TestScopeWithAnUnverifiedPartIsNotTrusted(t *testing.T) {
	r := start(t, fmt.Sprintf("scope: [jwt:iss, header:User]\njwt_public_key: %q", asPEM(rsaKeys()[0])), fresh)
	r.post("{}", theKey, "User: ada", bearer(0, jwt.MapClaims{"iss": "us", "sub": "ada"})).WantFresh(t, 200)
	r.post("{}", theKey, "User: ada", bearer(0, jwt.MapClaims{"iss": "us", "sub": "bob"})).WantRefusal(t, 409, "caller-mismatch", false)
}
