package guardtest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/lock"
)

func scope(s *suite) {
	s.start(idemhttp.Options{Scope: s.framework.User}, created)
	ada := s.post("X-User: ada", "Authorization: old").WantFresh(s, 201)
	eve := s.post("X-User: eve").WantFresh(s, 201)
	s.post("X-User: ada", "Authorization: refreshed").WantReplayOf(s, ada)
	s.post("X-User: eve").WantReplayOf(s, eve)
	s.post().WantRefusal(s, 400, "scope-missing", false)
}

func token(s *suite) {
	for _, options := range []idemhttp.Options{{Scope: s.framework.User}, {}} {
		options.Strategy = idemhttp.StrategyToken
		s.start(options, func(c Call) {
			c.AddHeader("Set-Cookie", "flash=done")
			if strings.Contains(string(c.Body()), "bad") {
				c.NotFound()
			} else {
				created(c)
			}
		})
		as := func(user string) []string {
			return []string{"X-User: " + user, "Authorization: " + user, "Content-Type: application/x-www-form-urlencoded"}
		}
		var issued idemhttp.Token
		testkit.Check(json.Unmarshal([]byte(s.send("POST", "/tokens", "", as("ada")...).WantFresh(s, 200).Body), &issued))
		submit := func(user, field string) testkit.Answer {
			return s.send("POST", "/items/7", "idempotent_token="+issued.Value+"&field="+field, as(user)...)
		}
		submit("eve", "good").WantRefusal(s, 400, "token-invalid", false)
		submit("ada", "bad").WantFresh(s, 404)
		first := submit("ada", "good").WantFresh(s, 201)
		submit("ada", "good").WantReplayOf(s, first).WantHeader(s, "Set-Cookie", "flash=done")
	}
}

func digest(s *suite) {
	s.start(idemhttp.Options{Strategy: idemhttp.StrategyDigest, ScopeFrom: []string{"cookie:session"}, Ignore: []string{"json:nonce"}}, created)
	s.send("POST", "/items/7", `{"nonce":1}`, "Cookie: theme=dark; session=ada").WantFresh(s, 201)
	s.send("POST", "/items/7", `{"nonce":2}`, "Cookie: session=ada").WantRefusal(s, 409, "duplicate", false)
	s.send("POST", "/items/7", `{"nonce":2}`, "Cookie: session=eve").WantFresh(s, 201)
}

func resource(s *suite) {
	s.start(idemhttp.Options{Strategy: idemhttp.StrategyResource, ID: []string{"path:id", "json:line"}}, created)
	first := s.send("PUT", "/items/7", `{"line":1}`).WantFresh(s, 201)
	first.Status = http.StatusOK
	s.send("PUT", "/items/7", `{"line":1}`).WantReplayOf(s, first)
	s.send("PUT", "/items/7", `{"line":1,"more":true}`).WantRefusal(s, 422, "key-reused", false)
	s.send("PUT", "/items/8", `{"line":1}`).WantFresh(s, 201)
}

func webhook(s *suite) {
	verify := func(r *http.Request, body []byte) error {
		if r.Header.Get("X-Signature") != fmt.Sprint(len(body)) {
			return errors.New("a forgery")
		}
		return nil
	}
	// The acknowledgement is in the body, which compression must not hide.
	acknowledged := func(response idemhttp.Response) idemhttp.Outcome {
		return map[bool]idemhttp.Outcome{true: idemhttp.Store, false: idemhttp.Release}[strings.HasPrefix(string(response.Body), "ok")]
	}
	s.start(idemhttp.Options{Strategy: idemhttp.StrategyWebhook, ID: []string{"json:id"}, Webhook: idemhttp.Webhook{Verify: verify}, Outcome: acknowledged}, func(c Call) {
		c.AddHeader("Content-Type", "text/plain")
		c.Send(http.StatusOK, map[bool]string{true: "ok ", false: "later "}[s.runs.Load() > 1]+novel())
	})
	deliver := func(signature string) testkit.Answer {
		return s.send("POST", "/items/7", `{"id":"e1"}`, "X-Signature: "+signature)
	}
	deliver("0").WantRefusal(s, 401, "signature-invalid", false)
	deliver("11").WantFresh(s, 200).WantText(s, "later")
	first := deliver("11").WantFresh(s, 200).WantText(s, "ok")
	deliver("11").WantReplayOf(s, first)
}

func locks(s *suite) {
	locker := testkit.Must(lock.New(s.store, lock.Options{Policy: lock.Policy{Wait: time.Minute}}))
	s.Cleanup(func() { _ = locker.Shutdown(s.Context()) }) // which has ended, so a failure cannot hang it
	for _, named := range []idemhttp.Lock{{From: []string{"path:id"}}, {Name: s.framework.User}} {
		named.Locker = locker
		s.start(idemhttp.Options{Lock: named, Policy: idem.Policy{Wait: idem.NoWait}}, func(c Call) { c.Send(http.StatusCreated, fmt.Sprint(lock.Token(c.Context()))) })
		held := testkit.Must(locker.Lock(s.Context(), "50% tea"))
		const user = "X-User: 50% tea"
		key := fmt.Sprint("Idempotency-Key: ", held.Token())
		for _, path := range []string{"/items/50%25%20tea", "/items/50%25%20t%65a"} {
			s.send("POST", path, "", user).WantRefusal(s, 409, "lock-busy", true)
			s.send("POST", path, "", user, key).WantRefusal(s, 409, "lock-busy", true)
		}
		testkit.Check(held.Unlock())
		for _, headers := range [][]string{{user}, {user, key}} {
			if answer := s.send("POST", "/items/50%25%20tea", "", headers...).WantFresh(s, 201); answer.Body <= fmt.Sprint(held.Token()) {
				s.Errorf("the handler had the token %s", answer.Body)
			}
		}
	}
}
