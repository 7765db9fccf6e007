package guardtest

import (
	"encoding/json"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

func callers(s *suite) {
	s.start(idemhttp.Options{}, created)
	const north, token, cookies = "X-Tenant-Id: north", "X-Shopify-Access-Token: ann", "Cookie: sid=ann; cart=7; _ga_X1=1"
	first := s.post(north, token, cookies, "X-Csrf-Token: 1").WantFresh(s, 201)
	s.post(north, token, cookies).WantReplayOf(s, first)
	s.post("Cookie: _ga_X1=2; cart=7", "Cookie: AWSALB=x; sid=ann", token, north, "X-Csrf-Token: 2").WantReplayOf(s, first)
	for _, other := range [][]string{
		{"X-Tenant-Id: south", token, cookies},
		{north, "X-Shopify-Access-Token: bob", cookies},
		{north, token, "Cookie: sid=bob; cart=7; _ga_X1=1"},
		{north, token, cookies, "Stripe-Account: acct_2"},
		{token, cookies},
	} {
		s.post(other...).WantRefusal(s, 409, "caller-mismatch", false)
	}
	s.wantRuns(1)
}

func tokenCookies(s *suite) {
	s.start(idemhttp.Options{Strategy: idemhttp.StrategyToken}, func(c Call) {
		c.AddHeader("Set-Cookie", "sid=paid")
		created(c)
	})
	var issued idemhttp.Token
	testkit.Check(json.Unmarshal([]byte(s.send("POST", "/tokens", "").WantFresh(s, 200).Body), &issued))
	pay := func(headers ...string) testkit.Answer {
		return s.send("POST", "/items/7", "", append(headers, "Idempotent-Token: "+issued.Value)...)
	}
	first := pay("Cookie: sid=ann; _ga=1").WantFresh(s, 201)
	pay("Cookie: _ga=2; sid=ann").WantReplayOf(s, first).WantHeader(s, "Set-Cookie", "sid=paid")
	pay("Cookie: sid=newer").WantReplayOf(s, first).WantHeader(s, "Set-Cookie")
	pay().WantReplayOf(s, first).WantHeader(s, "Set-Cookie")
}
