package caller_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idem/idem/caller"
)

const allRoles = caller.Account | caller.Credential | caller.Cookie

func TestHeadersAreJudgedByTheWordsInTheirNames(t *testing.T) {
	for want, names := range map[caller.Role]string{
		caller.Credential: `Authorization Proxy-Authorization X-API-Key Api-Key apikey X-Auth-Token X-Auth-Key Authentication X-Shopify-Access-Token
			Private-Token X-Vault-Token X-Goog-Api-Key Ocp-Apim-Subscription-Key X-Functions-Key X-MBX-APIKEY X-Amz-Security-Token X-Session-Id
			Mcp-Session-Id X-Client-Secret X-Password PayPal-Auth-Assertion Cf-Access-Jwt-Assertion X-Forwarded-Client-Cert X-SSL-Cert
			X-Tenant-Token X-Sign-In-Token X-Hmac-Key Datadog-Api-Key X-Time-Tracker-Api-Key grpcgateway-authorization X-Forwarded-Cookie`,
		caller.Account: `X-Tenant-Id X-TenantId Xero-Tenant-Id Stripe-Account Stripe-Context OpenAI-Organization OpenAI-Project X-Scope-OrgID
			Zuora-Org-Ids X-Org X-Workspace-Id X-Team-Id X-Company-Id X-Customer-Id X-Merchant-Id X-Shopify-Shop-Domain Store X-User X-User-Id
			X-Forwarded-User X-Auth-Request-Email X-Auth-Tenant X-On-Behalf-Of As-User Sudo Impersonate-User X-Goog-User-Project
			X-Vault-Namespace X-Client-Id X-App-Id X-Hasura-Role X-Consumer-Id X-Amzn-Oidc-Identity X-Key-Id X-Partition-Key`,
		caller.Instruction: `X-HTTP-Method-Override SOAPAction X-Amz-Target X-TC-Action X-Dry-Run If-Match Content-Range`,
		caller.Cookie:      `Cookie grpcgateway-cookie`,
		caller.Unrelated: `Accept Content-Type Date User-Agent X-Amz-User-Agent X-Stripe-Client-User-Agent Sec-Fetch-User Sec-Fetch-Site
			Sec-Fetch-Storage-Access Sec-Ch-Ua-Platform Sec-WebSocket-Key Keep-Alive :authority grpc-timeout grpc-previous-rpc-attempts
			X-Signature X-Auth-Signature X-Auth-Timestamp X-Auth-Nonce OK-ACCESS-SIGN X-Api-Key-Ts X-Token-Expires X-Amz-Date DPoP X-GitHub-OTP
			X-CSRF-Token X-CSRFToken X-XSRF-TOKEN RequestVerificationToken X-Authenticity-Token X-Recaptcha-Token X-Aws-Waf-Token X-PX-Authorization
			X-Request-Id X-Ms-Client-Request-Id X-Account-Request-Id X-Correlation-Key X-Amzn-Trace-Id Traceparent Baggage X-B3-SpanId Sentry-Trace
			X-Stainless-Retry-Count Opc-Retry-Token Amz-Sdk-Request X-Envoy-Attempt-Count X-Ms-Session-Token X-Posthog-Session-Id
			Idempotency-Key X-Idempotency-Key Idempotent-Token Idem-Attempt Idem-Fencing-Token
			X-Forwarded-For X-Real-Ip X-Appengine-User-Ip X-Appengine-Api-Ticket X-Goog-Iap-Jwt-Assertion X-SSL-Session-Id X-Vercel-Oidc-Token Cf-Ray X 7 é`,
	} {
		for name := range strings.FieldsSeq(names) {
			for _, spelling := range []string{name, http.CanonicalHeaderKey(name), strings.ToLower(name), strings.ToUpper(name), "X_" + strings.ReplaceAll(name, "-", "_")} {
				if got := caller.RoleOf(spelling); got != want && (want != caller.Cookie || got != caller.Credential || spelling[0] != 'X') {
					t.Errorf("%s has the role %d, want %d", spelling, got, want)
				}
			}
		}
	}
}

func TestOnlyKnownCookiesIdentifyNobody(t *testing.T) {
	for want, names := range map[bool]string{
		false: `_ga _ga_X1 _gid _gat_UA-1 __utma _fbp _hjSession_1 _hjSessionUser_1 mp_abc_mixpanel ai_session _dd_s OptanonConsent
			__cf_bm cf_clearance _abck incap_ses_1_2 datadome _px3 AWSALB AWSALBCORS ARRAffinity BIGipServerpool XSRF-TOKEN`,
		true: `sid session PHPSESSID JSESSIONID remember_me cart _gateway_session _garden _hjem_session _pk_shop_session mp_login
			AWSELBAuthSessionCookie-0 CF_Authorization NSC_AAAC __Host-sid _GA`,
	} {
		for name := range strings.FieldsSeq(names) {
			if caller.CookieIdentifies(name) != want {
				t.Errorf("%s identifies: %t, want %t", name, !want, want)
			}
		}
	}
}

// bind takes headers as lines of "name: value".
func bind(rule caller.Rule, headers string) string {
	var binding caller.Binding
	binding.Start(&rule)
	for line := range strings.SplitSeq(headers, "\n") {
		name, value, _ := strings.Cut(line, ": ")
		binding.AddHeader(name, value)
	}
	return string(binding.Append(nil, allRoles))
}

func TestWhichRequestsHaveOneCaller(t *testing.T) {
	sid, bearer := caller.Rule{Cookies: []string{"sid"}}, caller.Rule{Headers: []string{"Authorization"}}
	for _, test := range []struct {
		rule          caller.Rule
		first, second string
		same          bool
	}{
		{caller.Rule{}, "Cookie: _ga=1", "Accept: */*", true},
		{caller.Rule{}, "Cookie: a=1; b=2\nX-Org: o", "x-org: o\ncookie: b=2;\nCookie:  a = 1", true},
		{caller.Rule{}, "X-Org: a\nX-Org: b", "X-Org: b\nX-Org: a", false},
		{caller.Rule{}, "Cookie: sid=a; sid=b", "Cookie: sid=b; sid=a", false},
		{caller.Rule{}, "Cookie: _ga=1, sid=ann", "Cookie: _ga=1, sid=bob", false},
		{caller.Rule{}, "Cookie: ann", "Cookie: bob", false},
		{caller.Rule{}, "Cookie: =ann", "Cookie: =bob", false},
		{caller.Rule{}, "Cookie: user=ann", "User: ann", false},
		{caller.Rule{KeyHeader: "X-Client-Token"}, "X-Client-Token: k", `X-Client-Token: "k"`, true},
		{caller.Rule{Headers: []string{"X-Region"}}, "X-Region: a", "X-Region: b", false},
		{caller.Rule{Cookies: []string{"_ga"}}, "Cookie: _ga=1", "Cookie: _ga=2", false},
		{sid, "Cookie: sid=a; seen=1", "Cookie: seen=2; sid=a", true},
		{sid, "Cookie: sid=a\nAuthorization: ann", "Cookie: sid=a\nAuthorization: bob", false},
		{sid, "Cookie: remember=ann", "Cookie: remember=bob", false},
		{sid, "Cookie: sid=; remember=ann", "Cookie: sid=; remember=bob", false},
		{bearer, "Authorization: a\nCookie: seen=1", "Authorization: a\nCookie: seen=2", true},
		{bearer, "Cookie: sid=ann", "Cookie: sid=bob", false},
		{caller.Rule{Headers: []string{"Authorization", "Cookie"}}, "Authorization: a\nCookie: sid=ann", "Authorization: a\nCookie: sid=bob", false},
		{caller.Rule{Headers: []string{"X-Tenant"}}, "X-Tenant: t\nCookie: sid=ann", "X-Tenant: t\nCookie: sid=bob", false},
	} {
		if same := bind(test.rule, test.first) == bind(test.rule, test.second); same != test.same {
			t.Errorf("under %+v, %q and %q have one caller: %t", test.rule, test.first, test.second, same)
		}
	}
}

// Records hold a hash of these bytes.
func TestTheBindingIsPinnedAndAllocatesNothing(t *testing.T) {
	var binding caller.Binding
	var got []byte
	rule, certificate := &caller.Rule{}, []byte("der")
	allocations := testing.AllocsPerRun(10, func() {
		binding.Start(rule)
		binding.AddHeader("X-Tenant-Id", "t")
		binding.AddHeader("Sec-Ch-Ua-Full-Version-List", "1")
		binding.AddHeader("Cookie", "sid=s; _ga=1")
		binding.AddCertificate(certificate)
		binding.AddListed("query", "who", "q")
		got = binding.Append(got[:0], allRoles)
	})
	if want := "\x0acookie:sid\x01s\x09query:who\x01q\x16tls:client-certificate\x03der\x0bx-tenant-id\x01t"; string(got) != want || allocations > 0 {
		t.Errorf("got %q with %v allocations", got, allocations)
	}
}

// A cookie that the application sees and the binding does not would make its caller anonymous.
func FuzzEveryIdentifyingCookieIsBound(f *testing.F) {
	f.Add(`_ga=1; sid="x y";sid=2=3;  b; c=茶`)
	f.Fuzz(func(t *testing.T, line string) {
		caller.RoleOf(line) // any name is safe to ask about
		var binding caller.Binding
		binding.Start(&caller.Rule{})
		binding.AddHeader("Cookie", line)
		bound := string(binding.Append(nil, caller.Cookie))
		for _, cookie := range (&http.Request{Header: http.Header{"Cookie": {line}}}).Cookies() {
			if caller.CookieIdentifies(cookie.Name) && (!strings.Contains(bound, "cookie:"+cookie.Name) || !strings.Contains(bound, strings.TrimSpace(cookie.Value))) {
				t.Fatalf("%s is not in %q", cookie, bound)
			}
		}
	})
}
