package idemhttp_test

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

func TestACredentialsListDropsOnlyOtherCookies(t *testing.T) {
	s := newService(t, idemhttp.Options{Credentials: []string{"cookie:sid"}}, created)
	const sid = "Cookie: sid=shared; seen=1"
	ann := []string{"Authorization: Bearer ann", "X-Api-Key: ann", "X-Tenant-Id: north"}
	first := s.post(append(ann, sid)...).WantFresh(t, 201)
	s.post(append(ann, "Cookie: sid=shared; seen=2")...).WantReplayOf(t, first)
	for i := range ann {
		other := slices.Clone(ann)
		other[i] += "2"
		s.post(append(other, sid)...).WantRefusal(t, 409, "caller-mismatch", false)
	}
	r := s.request("POST", "/pay", `{"amount":1}`, append(ann, sid, theKey)...)
	r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte("bob")}}}
	s.do(r).WantRefusal(t, 409, "caller-mismatch", false)
}

func TestATrustedScopeDoesNotMakeTwoTenantsOne(t *testing.T) {
	s := newService(t, idemhttp.Options{Scope: func(*http.Request) string { return "ann" }}, created)
	first := s.post("Authorization: old", "X-Tenant-Id: north").WantFresh(t, 201)
	s.post("Authorization: new", "X-Tenant-Id: north").WantReplayOf(t, first)
	s.post("Authorization: old", "X-Tenant-Id: south").WantRefusal(t, 422, "key-reused", false)
	s.post("Authorization: old").WantRefusal(t, 422, "key-reused", false)
}

func TestAHeaderThatChangesWhatARequestDoesMakesItAnother(t *testing.T) {
	for _, header := range []string{"X-Dry-Run: true", "X-HTTP-Method-Override: DELETE", "SOAPAction: Refund", `If-Match: "7"`, "Destination: /b"} {
		s := newService(t, idemhttp.Options{}, created)
		first := s.post(header).WantFresh(t, 201)
		s.post(header).WantReplayOf(t, first)
		s.post().WantRefusal(t, 422, "key-reused", false)
		mux := http.NewServeMux()
		mux.Handle("/keys/{key...}", s.guard.StateHandler())
		s.handler = mux
		s.send("GET", "/keys/k", "").WantText(t, "done")
	}
}

func TestOnlyItsOwnTenantIsToldTheStateOfAKey(t *testing.T) {
	s := newService(t, idemhttp.Options{KeyHeader: "X-Client-Token"}, created)
	s.send("POST", "/pay", "", "X-Client-Token: k", "X-Tenant-Id: north", "Cookie: sid=ann; _ga=1").WantFresh(t, 201)
	mux := http.NewServeMux()
	mux.Handle("/keys/{key...}", s.guard.StateHandler())
	s.handler = mux
	s.send("GET", "/keys/k", "", "X-Tenant-Id: north", "Cookie: _ga=2; sid=ann").WantFresh(t, 200).WantText(t, "done")
	s.send("GET", "/keys/k", "", "X-Tenant-Id: south", "Cookie: sid=ann; _ga=1").WantFresh(t, 404)
}

func TestCredentialsAreConcealedAndTenantsAreNot(t *testing.T) {
	s := newService(t, idemhttp.Options{
		Strategy: idemhttp.StrategyResource, ID: []string{"header:X-Upload-Key"},
		ScopeFrom: []string{"header:X-Tenant-Id"}, Labels: []string{"header:Stripe-Account", "header:Private-Token"},
	}, created)
	s.post("X-Upload-Key: 7", "X-Tenant-Id: north", "Stripe-Account: acct_1", "Private-Token: secret").WantFresh(t, 201)
	info := testkit.Must(s.records()[0].Info())
	labels := []idem.Label{{Name: "Stripe-Account", Value: "acct_1"}, {Name: "Private-Token", Value: idem.Conceal("secret")}}
	if info.ID != (idem.Identity{Strategy: "resource", Op: "/pay", Scope: "north", Key: "7"}).ID() || info.Scope != "north" || !reflect.DeepEqual(info.Labels, labels) {
		t.Errorf("the record says %+v", info)
	}
}

// format1Store writes each claim as format 1 had it, bound to these credentials.
type format1Store struct {
	idem.Store
	credentials string
}

func (s format1Store) Claim(ctx context.Context, claim idem.Claim) (idem.Record, error) {
	const hashAt, descriptionAt = 1 + 32 + 1, 1 + 32 + 1 + 16 + 1
	hash := sha256.Sum256(append(claim.ID[:], s.credentials...))
	claim.Meta = slices.Concat([]byte{1}, claim.Meta[1:hashAt], hash[:16], claim.Meta[descriptionAt:])
	return s.Store.Claim(ctx, claim)
}

func TestARecordOfFormat1ReplaysToItsCaller(t *testing.T) {
	for credentials, listed := range map[string][]string{
		"\x06header\x0dAuthorization\x03ann\x06header\x06Cookie\x0csid=s; _ga=1": nil,
		"\x06cookie\x03sid\x01s": {"cookie:sid"},
	} {
		s := newService(t, idemhttp.Options{Credentials: listed}, created)
		current := s.handler
		engine := testkit.NewInstance(t, format1Store{s.store, credentials}, idem.Options{}).Engine
		s.handler = testkit.Must(idemhttp.New(engine, idemhttp.Options{})).Wrap(created)
		first := s.post("Authorization: ann", "X-Tenant-Id: north", "Cookie: sid=s; _ga=1").WantFresh(t, 201)
		s.handler = current
		s.post("Authorization: ann", "X-Tenant-Id: north", "Cookie: sid=s; _ga=1", "X-Dry-Run: false").WantReplayOf(t, first)
		s.post("Authorization: ann", "X-Tenant-Id: north", "Cookie: sid=other; _ga=1").WantRefusal(t, 409, "caller-mismatch", false)
		s.wantRuns(0)
	}
}

func TestTokenIsBoundToTheHeadersThatItWasIssuedFor(t *testing.T) {
	s := newService(t, idemhttp.Options{Strategy: idemhttp.StrategyToken, Credentials: []string{"cookie:sid"}}, created)
	const ann, north = "Authorization: ann", "X-Tenant-Id: north"
	token := s.token(ann, north)
	for _, other := range [][]string{{"Authorization: bob", north}, {ann, "X-Tenant-Id: south"}, {ann}} {
		for _, text := range []string{token, token[:len(token)-4], token[:60]} { // the last two lack tags
			s.submit(text, "", other...).WantRefusal(t, 400, "token-invalid", false)
		}
	}
	// A script posts the form with headers that the page's GET did not have.
	first := s.submit(token, "", ann, north, "X-Csrf-Token: 1", "X-Workspace-Id: 1").WantFresh(t, 201)
	s.submit(token, "", ann, north, "X-Csrf-Token: 2", "X-Workspace-Id: 1").WantReplayOf(t, first)
	s.submit(token, "", ann, north, "X-Workspace-Id: 2").WantRefusal(t, 409, "caller-mismatch", false)
	s.submit(s.token(), "", north).WantFresh(t, 201)
}

func TestTokenIsIssuedWhateverTheNumberOfHeaders(t *testing.T) {
	s := newService(t, byToken, created)
	var headers []string
	for i := range 50 {
		headers = append(headers, "X-Tenant-"+strings.Repeat("x", i)+": t")
	}
	s.submit(s.token(headers...), "", headers...).WantFresh(t, 201)
}

func TestOnlyTheSameBrowsersDoubleClickGetsTheCookies(t *testing.T) {
	const firefox, chrome = "User-Agent: Firefox", "User-Agent: Chrome"
	for name, test := range map[string]struct {
		first, second []string
		after         time.Duration
		getsCookies   bool
	}{
		"a double click":                 {[]string{"Cookie: sid=ann; _ga=1"}, []string{"Cookie: _ga=2; sid=ann"}, 4 * time.Second, true},
		"a double click with no cookie":  {[]string{firefox}, []string{firefox}, time.Second, true},
		"logged out":                     {[]string{"Cookie: sid=ann"}, nil, 0, false},
		"logged out to the same cookies": {[]string{"Cookie: cart=1"}, []string{"Cookie: cart=1"}, 6 * time.Second, false},
		"logged out to no cookie again":  {nil, nil, 3 * time.Second, false},
		"a newer session":                {nil, []string{"Cookie: sid=newer"}, 0, false},
		"another browser":                {[]string{firefox}, []string{chrome}, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newService(t, byToken, func(w http.ResponseWriter, r *http.Request) {
					answers(303, "Set-Cookie", "sid=paid", "Location", "/thanks")(w, r)
					time.Sleep(20 * time.Second) // the time counts from the end of the response
				}).before(func(w http.ResponseWriter, _ *http.Request) { w.Header().Add("Set-Cookie", "outer=1") })
				token := s.token()
				first := s.submit(token, "", test.first...).WantFresh(t, 303)
				time.Sleep(test.after)
				want := []string{"outer=1"}
				if test.getsCookies {
					want = append(want, "sid=paid")
				}
				s.submit(token, "", test.second...).WantReplayOf(t, first).WantHeader(t, "Set-Cookie", want...).WantHeader(t, "Location", "/thanks")
			})
		})
	}
}

func TestStoredCookiesReachALateRetryOnlyWithAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := idemhttp.Options{StoreCookies: true, Scope: func(*http.Request) string { return "ann" }}
		keyed := newService(t, options, answers(200, "Set-Cookie", "sid=2"))
		options.Strategy, options.ID = idemhttp.StrategyResource, []string{"json:amount"}
		resource := newService(t, options, answers(200, "Set-Cookie", "sid=2"))
		for _, s := range []*service{keyed, resource} {
			first := s.post("Cookie: sid=1").WantFresh(t, 200)
			s.post("Cookie: sid=1").WantReplayOf(t, first).WantHeader(t, "Set-Cookie", "sid=2")
			s.post("Cookie: sid=newer").WantReplayOf(t, first).WantHeader(t, "Set-Cookie")
		}
		time.Sleep(time.Minute)
		keyed.post("Cookie: sid=1").WantHeader(t, "Set-Cookie", "sid=2")
		resource.post("Cookie: sid=1").WantHeader(t, "Set-Cookie")
	})
}

// A recover hook's response is stored as format 1 stored every response: with nothing to say whose its cookies are.
func TestCookiesOfAnUnknownBrowserAreNotReplayedForAToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := byToken
		options.Recover = func(context.Context, idem.Info) (idemhttp.Response, idem.Verdict, error) {
			return idemhttp.Response{Status: 303, Header: http.Header{"Set-Cookie": {"sid=paid"}, "Location": {"/thanks"}}}, idem.Happened, nil
		}
		s := newService(t, options, answers(502))
		token := s.token()
		s.submit(token, "")
		time.Sleep(5 * time.Minute)
		s.submit(token, "").WantHeader(t, "Location", "/thanks").WantHeader(t, "Set-Cookie")
	})
}
