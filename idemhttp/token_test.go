package idemhttp_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

const asForm = "Content-Type: application/x-www-form-urlencoded"

var byToken = idemhttp.Options{Strategy: idemhttp.StrategyToken}

func (s *service) token(headers ...string) string {
	return testkit.Must(s.guard.IssueToken(s.request("GET", "/", "", headers...))).Value
}

func (s *service) submit(token, fields string, headers ...string) testkit.Answer {
	return s.send("POST", "/checkout", "idempotent_token="+token+"&"+fields, append(headers, asForm)...)
}

func TestCorrectedFormRunsWithItsTokenAndADoubleClickReplays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, byToken, func(w http.ResponseWriter, r *http.Request) {
			if r.PostFormValue("zip") == "" {
				answers(400)(w, r)
				return
			}
			time.Sleep(time.Second)
			answers(303, "Location", "/thanks", "Set-Cookie", "cart=")(w, r)
		})
		token := s.token("Cookie: a=1")
		s.submit(token, "zip=").WantFresh(t, 400)

		var first testkit.Answer
		var click sync.WaitGroup
		click.Go(func() { first = s.submit(token, "zip=1", "Cookie: a=2") })
		synctest.Wait()
		second := s.submit(token, "zip=1", "Cookie: a=2; _ga=1")
		click.Wait()
		second.WantReplayOf(t, first.WantFresh(t, 303)).WantHeader(t, "Set-Cookie", "cart=").WantHeader(t, "Location", "/thanks")
		s.submit(token, "zip=1", "Cookie: a=3").WantReplayOf(t, first).WantHeader(t, "Set-Cookie")
		s.submit(token, "zip=2").WantRefusal(t, 422, "key-reused", false).WantText(t, "other content")
		s.send("POST", "/other", "idempotent_token="+token+"&zip=1", asForm).WantRefusal(t, 422, "key-reused", false)
		s.wantRuns(2)
	})
}

func TestBadTokenIsRefusedAndLeavesTheRealOneGood(t *testing.T) {
	s, other := newService(t, idemhttp.Options{Strategy: idemhttp.StrategyToken, ScopeFrom: []string{"header:Account"}}, created), newService(t, byToken, created)
	ada := []string{"Account: 1", "Authorization: ada"}
	token := s.token(ada...)
	s.send("POST", "/", "{}", ada...).WantRefusal(t, 400, "token-missing", false)
	s.submit("+", "", ada...).WantRefusal(t, 400, "token-missing", false)
	s.submit(token, "", "Authorization: ada").WantRefusal(t, 400, "scope-missing", false)
	s.submit(token, "", "Account: 2", "Authorization: ada").WantRefusal(t, 400, "token-invalid", false)
	s.submit(token, "", "Account: 1", "Authorization: bob").WantRefusal(t, 400, "token-invalid", false)
	forgeries := []string{"x", token[1:], token + "A", token + "%3D", token[:30] + "%0A" + token[31:], other.token(ada...), token + "&idempotent_token=" + s.token(ada...)}
	for i := range token {
		forgeries = append(forgeries, token[:i]+map[bool]string{true: "B", false: "A"}[token[i] == 'A']+token[i+1:])
	}
	for _, forged := range forgeries {
		s.submit(forged, "", ada...).WantRefusal(t, 400, "token-invalid", false)
	}
	s.wantRuns(0)
	s.submit(token, "", ada...).WantFresh(t, 201)
	for _, record := range s.records() {
		if strings.Contains(string(record.Meta), token) {
			t.Error("a record holds the token")
		}
	}
}

func TestTokenMustFirstBeUsedInTimeAndItsRecordOutlivesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, idemhttp.Options{Strategy: idemhttp.StrategyToken, Policy: idem.Policy{Retention: time.Second}}, created)
		early, late, unused := s.token(), s.token(), s.token()
		first := s.submit(early, "a=1").WantFresh(t, 201)
		time.Sleep(10*time.Minute - time.Second)
		s.submit(early, "a=1").WantReplayOf(t, first)
		first = s.submit(late, "a=1").WantFresh(t, 201)
		time.Sleep(time.Second)
		s.submit(unused, "a=1").WantRefusal(t, 400, "token-expired", false)
		s.submit(late, "a=%31").WantReplayOf(t, first)
		s.submit(late, "a=2").WantRefusal(t, 422, "key-reused", false)
		time.Sleep(time.Hour)
		s.submit(late, "a=1").WantRefusal(t, 400, "token-expired", false)
		s.wantRuns(2)
	})
}

func TestTokenComesInAHeaderOrAMultipartForm(t *testing.T) {
	s := newService(t, byToken, created)
	header := "Idempotent-Token: " + s.token()
	first := s.send("POST", "/", "{}", header).WantFresh(t, 201)
	s.send("POST", "/", " {}", header).WantReplayOf(t, first)

	token := s.token()
	upload := func(boundary string) testkit.Answer {
		part := "--" + boundary + "\r\nContent-Disposition: form-data; name="
		return s.send("POST", "/", part+"file\r\n\r\n"+strings.Repeat("x", 2<<20)+"\r\n"+part+"idempotent_token\r\n\r\n"+token+"\r\n--"+boundary+"--\r\n",
			"Content-Type: multipart/form-data; boundary="+boundary)
	}
	first = upload("a").WantFresh(t, 201)
	upload("b").WantReplayOf(t, first)
	s.send("GET", "/", "").WantFresh(t, 201)
}

func TestInstancesShareTheSecretAndIssuingStoresNothingElse(t *testing.T) {
	store := testkit.MemoryStore(t)
	guards, tokens := make([]*idemhttp.Guard, 8), make([]idemhttp.Token, 8)
	var all sync.WaitGroup
	for i := range guards {
		guards[i] = testkit.Must(idemhttp.New(testkit.NewInstance(t, store, idem.Options{}).Engine, idemhttp.Options{}))
		all.Go(func() {
			for range 100 {
				w := httptest.NewRecorder()
				guards[i].TokenHandler().ServeHTTP(w, testkit.NewRequest(t.Context(), "POST", "/", "", "Cookie: a=1"))
				testkit.Check(json.Unmarshal(w.Body.Bytes(), &tokens[i]))
			}
		})
	}
	all.Wait()
	if page := testkit.Must(store.List(t.Context(), idem.Query{Limit: 9})); len(page.Records) != 1 || time.Until(tokens[0].ExpiresAt) > 10*time.Minute {
		t.Fatalf("the store has %d records, and a token is %+v", len(page.Records), tokens[0])
	}
	for i, token := range tokens {
		s := &service{T: t, handler: guards[(i+1)%len(guards)].Token().Wrap(created)}
		s.submit(token.Value, "").WantFresh(t, 201)
	}
}

func TestTokensWaitForTheStoreOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, byToken, created)
		s.Link.Break("", testkit.Hang)
		start := time.Now()
		var all sync.WaitGroup
		for range 50 {
			all.Go(func() {
				if _, err := s.guard.IssueToken(s.request("GET", "/", "")); !errors.Is(err, idem.ErrStoreUnavailable) || time.Since(start) > 5*time.Second {
					t.Errorf("got %v after %v", err, time.Since(start))
				}
			})
		}
		all.Wait()
		s.Link.Heal()
		time.Sleep(10 * time.Second)
		s.token()

		s.Link.Break("", testkit.Drop)
		time.Sleep(time.Hour)
		token := s.token()
		synctest.Wait()
		s.submit(token, "").WantRefusal(t, 503, "store-unavailable", true)
		s.Link.Heal()
		s.submit(token, "").WantFresh(t, 201)
	})
}
