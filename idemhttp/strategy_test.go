package idemhttp_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

func byDigest(ignore ...string) idemhttp.Options {
	return idemhttp.Options{Strategy: idemhttp.StrategyDigest, ScopeFrom: []string{"cookie:sid"}, Ignore: ignore}
}

func byID(sources ...string) idemhttp.Options {
	return idemhttp.Options{Strategy: idemhttp.StrategyResource, ID: sources}
}

// refusesBad answers 400 to a body with "bad" in it, and panics over "crash".
func refusesBad(w http.ResponseWriter, r *http.Request) {
	switch body := string(testkit.Must(io.ReadAll(r.Body))); {
	case strings.Contains(body, "bad"):
		answers(400)(w, r)
	case strings.Contains(body, "crash"):
		panic("crash")
	default:
		created(w, r)
	}
}

const ada = "Cookie: sid=ada"

func TestDigestSeesThroughANonceOnlyIfToldTo(t *testing.T) {
	s := newService(t, byDigest("json:nonce"), created)
	s.send("POST", "/pay", `{"amount":5,"nonce":"a"}`, ada).WantFresh(t, 201)
	s.send("POST", "/pay", `{"nonce":"b","amount":5}`, ada).WantRefusal(t, 409, "duplicate", false)
	s.send("POST", "/pay", `{"amount":6,"nonce":"a"}`, ada).WantFresh(t, 201)

	s = newService(t, byDigest(), created)
	s.send("POST", "/pay", `{"amount":5,"nonce":"a"}`, ada).WantFresh(t, 201)
	s.send("POST", "/pay", `{"amount":5,"nonce":"b"}`, ada).WantFresh(t, 201)
}

func TestDigestKeepsScopesApartAndLastsItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, byDigest(), refusesBad)
		s.send("POST", "/pay", "{}").WantRefusal(t, 400, "scope-missing", false)
		s.send("POST", "/pay", `"bad"`, ada).WantFresh(t, 400)
		s.send("POST", "/pay", `"bad"`, ada).WantFresh(t, 400)
		s.send("POST", "/pay", `"crash"`, ada).WantRefusal(t, 502, "outcome-unknown", false)
		s.send("POST", "/pay", "{}", ada).WantFresh(t, 201)
		s.send("POST", "/pay", "{}", "Cookie: sid=bob").WantFresh(t, 201)
		s.send("POST", "/pay?again", "{}", ada).WantFresh(t, 201)

		time.Sleep(time.Hour - time.Second)
		s.send("POST", "/pay", "{}", ada+"; seen=1", "Authorization: new", theKey).WantRefusal(t, 409, "duplicate", false)
		s.send("POST", "/pay", `"crash"`, ada).WantRefusal(t, 500, "outcome-unknown", false)
		time.Sleep(2 * time.Second)
		s.send("POST", "/pay", "{}", ada).WantFresh(t, 201)
		s.send("POST", "/pay", `"crash"`, ada).WantRefusal(t, 502, "outcome-unknown", false)
	})
}

func TestDigestReplaysOnlyToTheSameCredentials(t *testing.T) {
	options := byDigest()
	options.ReplayDuplicates = true
	s := newService(t, options, created)
	first := s.send("POST", "/pay", "{}", ada).WantFresh(t, 201)
	s.send("POST", "/pay", "{}", ada).WantReplayOf(t, first)
	s.send("POST", "/pay", "{}", ada, "Authorization: other").WantRefusal(t, 409, "duplicate", false)
}

func TestResourceIsFreedByA4xxAndRepeatsWith200(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, byID("json:order_id"), refusesBad)
		s.send("POST", "/orders", `{"order_id":7,"amount":"bad"}`).WantFresh(t, 400)
		first := s.send("POST", "/orders", `{"order_id":7,"amount":5}`).WantFresh(t, 201)
		first.Status = 200
		s.send("POST", "/orders", `{"order_id":7,"amount":5}`).WantReplayOf(t, first)
		s.wantKept(30 * 24 * time.Hour)
		s.send("POST", "/%6Frders", "\ufeff{\r\n\"amount\": 5, \"order_id\": 7}\r\n").WantReplayOf(t, first)
		for target, body := range map[string]string{
			"/orders": `{"order_id":7,"amount":6}`, "/orders?": `{"order_id":"7","amount":5}`, "//orders/": `{"order_id":7,"amount":5}`,
		} {
			s.send("POST", target, body).WantRefusal(t, 422, "key-reused", false)
		}
		s.send("POST", "/orders", `{"order_id":7,"amount":5}`, "Authorization: bob").WantRefusal(t, 409, "caller-mismatch", false)
		s.send("POST", "/refunds", `{"order_id":7,"amount":5}`).WantFresh(t, 201)
		s.wantRuns(3)
	})
}

func TestIDIsReadFromEveryKindOfSource(t *testing.T) {
	const asXML = "Content-Type: text/xml"
	for _, test := range []struct{ source, target, body, header, want string }{
		{"header:x-order", "/", "", "X-Order: 7", "7"},
		{"query:n", "/?n=%C3%A9", "", asForm, "é"},
		{"form:n", "/", "m=1&n=a+b", asForm, "a b"},
		{"cookie:n", "/", "", "Cookie: n=7", idem.Conceal("7")},
		{"json:a.n", "/", `{"a":{"n":12345678901234567890}}`, asXML, "12345678901234567890"},
		{"json:n", "/", `{"notes":{"k":1,"K":2,"cut":"\ud83d","latin":"` + "\xe9" + `"},"n":"7"}`, "A: b", "7"},
		{"json:n", "/", `{"pad":"` + strings.Repeat("x", 2<<20) + `","n":7}`, "A: b", "7"},
		{"xml:order.id", "/", "\ufeff<?xml version=\"1.0\"?>\r\n<order>\r\n<id>\r\n 7\r\n</id></order>\r\n", asXML, "7"},
		{"xml:id", "/", `<xml><id><![CDATA[a&b]]></id><item><id>2</id></item></xml>`, asXML, "a&b"},
		{"xml:Body.Pay.@ref", "/", `<s:Envelope xmlns:s="urn:s"><s:Body><Pay ref="7"/></s:Body></s:Envelope>`, asXML, "7"},
		{"xml:id", "/", `<?xml version="1.0" encoding="utf-16"?><id>é</id>`, asXML, "é"},
		{"xml:a", "/", "\xff\xfe<\x00a\x00>\x00\xe9\x00<\x00/\x00a\x00>\x00", asXML, "é"},
		{"xml:id", "/", "<?xml version=\"1.0\" encoding=\"GBK\"?><x><id>\xb2\xe8</id></x>", asXML, "茶"},
	} {
		s := newService(t, byID(test.source), created)
		s.send("POST", test.target, test.body, test.header).WantFresh(t, 201)
		if got := testkit.Must(s.records()[0].Info()).Key; got != test.want {
			t.Errorf("%s gave %q, want %q", test.source, got, test.want)
		}
	}
}

func TestMissingOrDoubtfulIDNeverRuns(t *testing.T) {
	for source, bodies := range map[string][2][]string{
		"json:n": {
			{"", "{}", `{"n":null}`, `{"n":" "}`, `{"n":{"a":1}}`, `{"n":7`, `{"n":7} x`, `{"n":7,"N":8}`, `{"N":7}`},
			{`{"n":7,"n":8}`, `{"n":[7,8]}`},
		},
		"xml:n": {
			{"", "<x/>", "<x><n/></x>", "<x><n>7</n>", "<n>7</n><n>7</n>", "<x><n>7<b/></n></x>", `<!DOCTYPE x [<!ENTITY e "7">]><x><n>&e;</n></x>`,
				"<x><n>7</n>" + strings.Repeat("<a>", 2000) + strings.Repeat("</a>", 2000) + "</x>", "<x><n>7</n>" + strings.Repeat(" ", 5<<20) + "</x>"},
			{"<x><n>7</n><n>8</n></x>"},
		},
	} {
		s := newService(t, byID(source), created)
		for i, code := range []string{"key-missing", "key-invalid"} {
			for _, body := range bodies[i] {
				s.send("POST", "/", body).WantRefusal(t, 400, code, false).WantText(t, source)
			}
		}
		s.wantRuns(0)
	}
}

func TestPartsOfAnIDDoNotRunTogether(t *testing.T) {
	s := newService(t, byID("json:a", "json:b"), created)
	s.send("POST", "/", `{"a":"1","b":"23"}`).WantFresh(t, 201)
	s.send("POST", "/", `{"a":"12","b":"3"}`).WantFresh(t, 201)
	s.send("POST", "/", `{"a":"123"}`).WantRefusal(t, 400, "key-missing", false)
}

func TestRouteThatWouldProtectNothingIsNotSetUp(t *testing.T) {
	guard := newService(t, idemhttp.Options{}, created).guard
	for want, derive := range map[string]func() *idemhttp.Guard{
		"needs a scope":    func() *idemhttp.Guard { return guard.Digest() },
		"source of an id":  func() *idemhttp.Guard { return guard.Resource() },
		"is not a source":  func() *idemhttp.Guard { return guard.Resource("order_id") },
		"nothing verifies": func() *idemhttp.Guard { return guard.Webhook(idemhttp.Webhook{Sender: idemhttp.Stripe}) },
		"a webhook secret is empty": func() *idemhttp.Guard {
			return guard.Webhook(idemhttp.Webhook{Sender: idemhttp.Stripe, Secrets: []string{""}})
		},
		"nothing would be verified": func() *idemhttp.Guard {
			return testkit.Must(guard.With(func(o *idemhttp.Options) { o.Webhook.Sender = idemhttp.Stripe }))
		},
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got %s, want a panic with %q", got, want)
				}
			}()
			derive()
		}()
	}
}

// If this fails, stored operations would run again after an upgrade.
func TestIdentitiesOfTheStrategiesArePinned(t *testing.T) {
	for want, options := range map[idem.Identity]idemhttp.Options{
		{Strategy: "digest", Scope: "ada", Key: "f6a11244b4a9bfca1e2b712f10c89e3f436f8aa4796bf9d40803ff1f7f4c2604"}: byDigest(),
		{Strategy: "resource", Op: "/a/b", Key: "7"}:                                                                byID("json:n"),
		{Strategy: "resource", Op: "/a/b", Key: "1:7,1:7,"}:                                                         byID("json:n", "json:n"),
		{Strategy: "webhook", Op: "/a/b", Key: "7"}:                                                                 {Strategy: idemhttp.StrategyWebhook, ID: []string{"json:n"}, Webhook: idemhttp.Webhook{VerifyUpstream: true}},
	} {
		s := newService(t, options, created)
		s.send("POST", "/a/b/?q", `{"n":7}`, ada).WantFresh(t, 201)
		if record := s.records()[0]; record.ID != want.ID() {
			t.Errorf("got %+v, want %+v", testkit.Must(record.Info()).Identity, want)
		}
	}
	s := newService(t, byToken, created)
	token := s.token()
	s.submit(token, "").WantFresh(t, 201)
	for _, identity := range []idem.Identity{{Strategy: "token", Key: token[:24]}, {Strategy: "token-secret", Key: "1"}} {
		if testkit.Must(s.store.Get(t.Context(), identity.ID())).State != idem.Done {
			t.Errorf("there is no record for %+v", identity)
		}
	}
}
