package idemhttp_test

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

type fate int

const (
	stored fate = iota
	released
	unknown
)

func (s *service) wantFate(first testkit.Answer, want fate, rerun bool) {
	s.Helper()
	switch retry := s.post(); want {
	case stored:
		if retry.WantReplayOf(s, first); first.Status >= 400 {
			retry.WantHeader(s, "X-Should-Retry", "false")
		}
		s.wantRuns(1)
	case released:
		retry.WantFresh(s, first.Status)
		s.wantRuns(2)
	case unknown:
		retry.WantRefusal(s, 500, "outcome-unknown", rerun)
		s.wantRuns(1)
	}
}

var rerun = idem.Policy{OnFailure: idem.Rerun}

func TestStatusDecidesWhatARetryGets(t *testing.T) {
	for _, test := range []struct {
		statuses    []int
		headers     []string
		hold, rerun fate
	}{
		{[]int{200, 201, 303, 400, 402, 404, 409, 422}, nil, stored, stored},
		{[]int{500, 501, 503}, []string{"X-Should-Retry", "true"}, stored, released},
		{[]int{401, 403, 408, 425, 429}, nil, released, released},
		{[]int{503}, []string{"Retry-After", "1"}, released, released},
		{[]int{502, 504}, nil, unknown, unknown},
		{[]int{200, 500, 502}, []string{"Idempotency-Release", "True"}, released, released},
		{[]int{500}, []string{"Idempotency-Release", "false"}, stored, released},
	} {
		for _, status := range test.statuses {
			for policy, want := range map[idem.OnFailure]fate{idem.Hold: test.hold, idem.Rerun: test.rerun} {
				t.Run(fmt.Sprint(status, test.headers, policy), func(t *testing.T) {
					s := newService(t, idemhttp.Options{Policy: idem.Policy{OnFailure: policy}}, answers(status, test.headers...))
					s.wantFate(s.post().WantFresh(t, status).WantHeader(t, "Idempotency-Release"), want, policy == idem.Rerun)
					s.send("POST", "/pay", "").WantFresh(t, status).WantHeader(t, "Idempotency-Release")
				})
			}
		}
	}
}

func TestHandlerCanSayThatNothingHappened(t *testing.T) {
	for name, say := range map[string]http.HandlerFunc{
		"call": func(_ http.ResponseWriter, r *http.Request) { idem.MarkRetryable(r.Context()) },
		"trailer": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(http.TrailerPrefix+"Idempotency-Release", "true")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, idemhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
				answers(500)(w, r)
				say(w, r)
			})
			first := s.post().WantFresh(t, 500)
			if s.wantFate(first, released, false); len(first.Trailer) > 0 {
				t.Errorf("the client saw %v", first.Trailer)
			}
		})
	}
}

func TestOutcomeByCode(t *testing.T) {
	outcome := testkit.Must(idemhttp.OutcomeByCode("json:result.code", []string{"401", "BUSY"}, []string{"9999"}))
	for body, want := range map[string]fate{
		`{"result":{"code":0}}`: stored, `{"result":{"code":401}}`: released, `{"result":{"code":"401"}}`: released,
		"\ufeff" + `{"result":{"code":"BUSY"}}`: released, `{"result":{"code":9999}}`: unknown, `not JSON`: stored,
		`{"result":[{"code":401},{"code":0}]}`: stored, `{"result":[{"code":401},{"code":9999}]}`: unknown,
	} {
		t.Run(body, func(t *testing.T) {
			s := newService(t, idemhttp.Options{Outcome: outcome}, func(w http.ResponseWriter, _ *http.Request) { say(w, body) })
			s.wantFate(s.post().WantFresh(t, 200).WantText(t, body), want, false)
		})
	}
	s := newService(t, idemhttp.Options{Outcome: func(idemhttp.Response) idemhttp.Outcome { return idemhttp.Store }}, answers(429))
	s.wantFate(s.post(), stored, false)
	s = newService(t, idemhttp.Options{Outcome: testkit.Must(idemhttp.OutcomeByCode("header:x-code", []string{"7"}, nil))}, answers(200, "X-Code", "7"))
	s.wantFate(s.post(), released, false)
}

func TestBrokenHandlerLeavesTheRecordUnknown(t *testing.T) {
	for name, test := range map[string]struct {
		options idemhttp.Options
		then    http.HandlerFunc
	}{
		"panic":            {then: func(http.ResponseWriter, *http.Request) { panic("boom") }},
		"abort":            {then: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
		"marked and panic": {then: func(_ http.ResponseWriter, r *http.Request) { idem.MarkRetryable(r.Context()); panic("boom") }},
		"short body":       {then: func(http.ResponseWriter, *http.Request) {}},
		"outcome panics": {
			idemhttp.Options{Outcome: func(idemhttp.Response) idemhttp.Outcome { panic("boom") }},
			func(w http.ResponseWriter, _ *http.Request) { say(w, "half") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, test.options, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Length", "8")
				w.Header().Set("Location", "/orders/7")
				say(w, "half")
				test.then(w, r)
			}).before(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Outer", "1") }).listen()
			first := s.post().WantRefusal(t, 502, "outcome-unknown", false).WantHeader(t, "Location").WantHeader(t, "X-Outer", "1")
			s.wantFate(first, unknown, false)
			if strings.Contains(name, "panic") && !s.Logs.Has("outcome_test.go") || strings.Contains(first.Body, "boom") {
				t.Errorf("the panic is not in the log, or is in the answer: %s", s.Logs)
			}
		})
	}
}

func TestHandlerWhoseGoroutineExitsLeavesTheRecordUnknown(t *testing.T) {
	s := newService(t, idemhttp.Options{}, func(http.ResponseWriter, *http.Request) { runtime.Goexit() }).listen()
	if first := s.post(); first.Err == nil {
		t.Fatalf("got %d", first.Status)
	}
	s.wantFate(testkit.Answer{}, unknown, false)
}

func TestRunTimeoutNeverFreesTheKey(t *testing.T) {
	for name, test := range map[string]struct {
		afterwards http.HandlerFunc
		want       fate
	}{
		"silence":      {func(http.ResponseWriter, *http.Request) {}, unknown},
		"server error": {answers(500), unknown},
		"408":          {answers(408), unknown},
		"part of a body": {func(w http.ResponseWriter, _ *http.Request) {
			say(w, "line 1 of 9\n")
			flush(w)
		}, unknown},
		"late result": {created, stored},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newService(t, idemhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
					<-r.Context().Done()
					test.afterwards(w, r)
				})
				start, first := time.Now(), s.post()
				if test.want == unknown {
					first.WantRefusal(t, 504, "outcome-unknown", false)
				}
				if s.wantFate(first, test.want, false); time.Since(start) != time.Minute {
					t.Errorf("it took %v", time.Since(start))
				}
			})
		})
	}
}

func TestClientThatHangsUpCancelsNothing(t *testing.T) {
	ctx, hangUp := context.WithCancel(t.Context())
	connection := make(chan context.Context, 2)
	s := newService(t, idemhttp.Options{Policy: idem.Policy{Wait: time.Minute}}, func(w http.ResponseWriter, r *http.Request) {
		hangUp()
		<-(<-connection).Done()
		fmt.Fprint(w, "context error: ", r.Context().Err())
	}).before(func(_ http.ResponseWriter, r *http.Request) { connection <- r.Context() }).listen()
	if first := s.do(s.request("POST", "/pay", `{"amount":1}`, theKey).WithContext(ctx)); first.Err == nil {
		t.Fatal("the client did not hang up")
	}
	s.post().WantReplayOf(t, testkit.Answer{Status: 200, Body: "context error: <nil>"})
	s.wantRuns(1)
}

func TestDuplicateWaitsAndIsThenRefused(t *testing.T) {
	for configured, status := range map[int]int{0: 409, 429: 429} {
		synctest.Test(t, func(t *testing.T) {
			s := newService(t, idemhttp.Options{InProgressStatus: configured}, func(w http.ResponseWriter, r *http.Request) {
				time.Sleep(8 * time.Second)
				created(w, r)
			})
			first := make(chan testkit.Answer)
			go func() { first <- s.post() }()
			synctest.Wait()
			s.send("POST", "/pay", `{"amount":2}`, theKey).WantRefusal(t, 422, "key-reused", false)
			s.post("Authorization: other").WantRefusal(t, 409, "caller-mismatch", false)
			s.post().WantRefusal(t, status, "in-progress", true).WantHeader(t, "Retry-After", "1")
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			s.do(s.request("POST", "/pay", `{"amount":1}`, theKey).WithContext(ctx)).WantRefusal(t, status, "in-progress", true)
			s.post().WantReplayOf(t, <-first)
		})
	}
}

func TestHungStoreIsRefusedInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, idemhttp.Options{}, created)
		first := s.post()
		s.Link.Break("", testkit.Hang)
		for _, key := range []string{"k", "new"} {
			start := time.Now()
			s.send("POST", "/pay", `{"amount":1}`, withKeys(key)...).WantRefusal(t, 503, "store-unavailable", true).WantHeader(t, "Retry-After", "1")
			if took := time.Since(start); took > 5*time.Second {
				t.Errorf("it took %v", took)
			}
		}
		s.Link.Heal()
		s.wantFate(first, stored, false)
	})
}

func TestRememberedRequestRunsAgainOnceItsRecordHasExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, idemhttp.Options{Policy: idem.Policy{Retention: time.Second}}, created)
		s.post("Authorization: alice").WantFresh(t, 201)
		time.Sleep(time.Second)
		s.post("Authorization: bob").WantFresh(t, 201)
		s.post("Authorization: alice").WantRefusal(t, 409, "caller-mismatch", false)
		time.Sleep(time.Second)
		s.post("Authorization: alice").WantFresh(t, 201)
	})
}

func TestRecoverHookGivesTheAnswer(t *testing.T) {
	found := idemhttp.Response{}
	s := newService(t, idemhttp.Options{
		Labels: []string{"json:amount"},
		Recover: func(_ context.Context, info idem.Info) (idemhttp.Response, idem.Verdict, error) {
			found.Body = []byte("paid " + info.Labels[0].Value)
			return found, idem.Happened, nil
		},
	}, func(http.ResponseWriter, *http.Request) { panic("boom") })
	s.post().WantRefusal(t, 502, "outcome-unknown", false)
	s.post().WantRefusal(t, 500, "outcome-unknown", false) // a response without a status is no answer
	found.Status, found.Header = 201, http.Header{"Location": {"/payments/1"}, "Content-Length": {"999"}}
	for range 2 {
		s.post().WantReplayOf(t, testkit.Answer{Status: 201, Body: "paid 1"}).WantHeader(t, "Location", "/payments/1").WantHeader(t, "Content-Length")
	}
	s.wantRuns(1)
}

func TestRerunTellsTheHandlerItsAttempt(t *testing.T) {
	s := newService(t, idemhttp.Options{Policy: rerun}, func(w http.ResponseWriter, r *http.Request) {
		if idem.Attempt(r.Context()) == 1 {
			panic("boom")
		}
		fmt.Fprint(w, "attempt ", idem.Attempt(r.Context()))
	})
	s.post().WantRefusal(t, 502, "outcome-unknown", true)
	s.post().WantFresh(t, 200).WantText(t, "attempt 2")
}

func TestRefusalsCanBeAPageOrTheUsersOwn(t *testing.T) {
	s := newService(t, idemhttp.Options{ScopeFrom: []string{"query:<b>"}}, created)
	page := s.post("Accept: text/html,application/xhtml+xml,*/*;q=0.8").WantHeader(t, "Content-Type", "text/html; charset=utf-8")
	page.WantHeader(t, "Idempotency-Error", "scope-missing").WantText(t, "query:&lt;b&gt;")
	s.post("Accept: application/json, text/html").WantRefusal(t, 400, "scope-missing", false)

	s = newService(t, idemhttp.Options{Required: true, Refuse: func(w http.ResponseWriter, _ *http.Request, refusal idemhttp.Refusal) {
		fmt.Fprint(w, refusal.Status, " ", refusal.Code)
	}}, created)
	s.send("POST", "/pay", "").WantText(t, "400 key-missing").WantHeader(t, "Idempotency-Error", "key-missing").WantHeader(t, "X-Should-Retry", "false")
}

func TestStatusAloneDoesNotFreeTheKeyAfterAStep(t *testing.T) {
	for _, policy := range []idem.OnFailure{idem.Hold, idem.Rerun} {
		steps := 0
		s := newService(t, idemhttp.Options{Policy: idem.Policy{OnFailure: policy}}, func(w http.ResponseWriter, r *http.Request) {
			if _, err := idem.Step(r.Context(), "reserve", func(context.Context) (int, error) { steps++; return steps, nil }); err != nil {
				answers(500)(w, r)
			} else if w.Header().Set("Idempotency-Release", r.Header.Get("Undone")); r.Header.Get("Limit") != "" {
				answers(429)(w, r)
			}
		})
		s.post("Limit: yes").WantFresh(t, 429)
		s.send("POST", "/pay", "{}", theKey).WantRefusal(t, 422, "key-reused", false)
		if policy == idem.Hold {
			s.post().WantRefusal(t, 500, "outcome-unknown", false)
		} else {
			s.post().WantFresh(t, 200)
		}

		// The handler's own word frees it, and then its steps are new too.
		again := func(headers ...string) testkit.Answer {
			return s.send("POST", "/", "", append(headers, "Idempotency-Key: other")...)
		}
		again("Limit: yes", "Undone: true").WantFresh(t, 429)
		if again().WantFresh(t, 200); steps != 3 {
			t.Errorf("the steps ran %d times", steps)
		}
	}
}
