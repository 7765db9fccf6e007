package idemhttp_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

var (
	slack     = idemhttp.Webhook{Sender: idemhttp.Slack, Secrets: []string{"s3"}}
	fromSlack = idemhttp.Options{Strategy: idemhttp.StrategyWebhook, Webhook: slack}
)

const slackEvent = `{"type":"event_callback","event_id":"Ev1"}`

func slackHeaders(body string) []string {
	now, mac := time.Now().Unix(), hmac.New(sha256.New, []byte("s3"))
	fmt.Fprintf(mac, "v0:%d:%s", now, body)
	return []string{fmt.Sprintf("X-Slack-Signature: v0=%x", mac.Sum(nil)), fmt.Sprint("X-Slack-Request-Timestamp: ", now)}
}

func (s *service) deliver(body string, headers ...string) testkit.Answer {
	return s.send("POST", "/hook", body, append(headers, slackHeaders(body)...)...)
}

func TestEventRunsUntilItSucceedsAndIsNotAcknowledgedBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s *service
		s = newService(t, fromSlack, func(w http.ResponseWriter, r *http.Request) {
			if s.runs.Load() == 1 {
				answers(500)(w, r)
				return
			}
			time.Sleep(5 * time.Second)
			answers(200)(w, r)
		})
		s.deliver(slackEvent, "X-Slack-Retry-Num: 1").WantFresh(t, 500)
		var second testkit.Answer
		var running sync.WaitGroup
		running.Go(func() { second = s.deliver(slackEvent, "X-Slack-Retry-Num: 2") })
		synctest.Wait()
		start := time.Now()
		if s.deliver(slackEvent).WantRefusal(t, 409, "in-progress", true); time.Since(start) >= 3*time.Second {
			t.Errorf("a duplicate waited %v, which is past Slack's deadline", time.Since(start))
		}
		time.Sleep(2 * time.Second)
		third := s.deliver(`{"event_id":"Ev1","changed":true}`, "X-Slack-Retry-Num: 3", "Cookie: a=1")
		running.Wait()
		third.WantReplayOf(t, second.WantFresh(t, 200))
		s.wantRuns(2)
	})
}

func TestOnlyASuccessIsStoredWhateverThePolicy(t *testing.T) {
	for _, status := range []int{302, 400, 410, 500} {
		options := fromSlack
		options.Policy.OnFailure = idem.Hold
		options.Outcome = func(idemhttp.Response) idemhttp.Outcome { return idemhttp.Store }
		s := newService(t, options, answers(status))
		s.deliver(slackEvent).WantFresh(t, status)
		s.deliver(slackEvent).WantFresh(t, status)
	}
}

func TestEventRunsAgainAfterACrashAndIsToldSo(t *testing.T) {
	s := newService(t, fromSlack, func(w http.ResponseWriter, r *http.Request) {
		if idem.Attempt(r.Context()) == 1 {
			panic("crash")
		}
		created(w, r)
	})
	s.deliver(slackEvent).WantRefusal(t, 502, "outcome-unknown", true)
	first := s.deliver(slackEvent).WantFresh(t, 201)
	s.deliver(slackEvent).WantReplayOf(t, first)
}

func TestAcknowledgementTooLargeToKeepIsNoReasonFor410(t *testing.T) {
	options := fromSlack
	options.MaxResponseBytes = 5
	s := newService(t, options, answers(202))
	s.deliver(slackEvent).WantFresh(t, 202)
	s.deliver(slackEvent).WantReplayOf(t, testkit.Answer{Status: 202})
}

func TestOnlyAVerifiedHandshakePassesWithoutAnID(t *testing.T) {
	s := newService(t, fromSlack, func(w http.ResponseWriter, r *http.Request) { say(w, r.PostFormValue("command")) })
	const handshake = `{"type":"url_verification","challenge":"c"}`
	for range 2 {
		s.deliver(handshake).WantFresh(t, 200)
		s.deliver("command=%2Ftea", asForm).WantFresh(t, 200).WantText(t, "/tea")
	}
	s.send("POST", "/hook", handshake).WantRefusal(t, 401, "signature-invalid", false)
	s.deliver(`{"type":"event_callback"}`).WantRefusal(t, 400, "key-missing", false)
	s.deliver(`{"event_id":"Ev1"`).WantRefusal(t, 400, "key-missing", false)
	if s.wantRuns(4); len(s.records()) > 0 {
		t.Error("a handshake left a record")
	}
}

func TestCapturedDeliveryIsNoUseLaterOrOnAnotherSpellingOfThePath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, captured := newService(t, fromSlack, created), slackHeaders(slackEvent)
		first := s.send("POST", "/hook", slackEvent, captured...).WantFresh(t, 201)
		time.Sleep(5 * time.Minute)
		s.send("POST", "//%68ook/?again", slackEvent, captured...).WantReplayOf(t, first)
		time.Sleep(time.Second)
		s.send("POST", "/hook", slackEvent, captured...).WantRefusal(t, 401, "signature-invalid", false).WantText(t, "timestamp")
		s.send("POST", "/other", slackEvent, slackHeaders(slackEvent)...).WantFresh(t, 201)
	})
}

func TestWebhookDoesNotInheritWhatIsMeantForAnAPI(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, options := range []idemhttp.Options{{Scope: func(*http.Request) string { return "" }}, {ScopeFrom: []string{"header:Account"}, ScopeTrusted: true}} {
			options.RejectDuplicates, options.Policy.Retention = true, time.Minute
			s := newService(t, options, created)
			s.handler = s.guard.Webhook(slack).Wrap(created)
			first := s.deliver(slackEvent).WantFresh(t, 201)
			s.wantKept(7 * 24 * time.Hour)
			s.deliver(slackEvent).WantReplayOf(t, first)
		}
	})
}

func TestWebhookKeepsTenantsApartByItsDestinationOrAScopeOfItsOwn(t *testing.T) {
	s := newService(t, idemhttp.Options{ScopeFrom: []string{"header:Host", "header:Account"}}, created)
	inherited := s.guard.Webhook(slack)
	own := testkit.Must(inherited.With(func(o *idemhttp.Options) {
		o.ScopeFrom, o.Scope = nil, func(r *http.Request) string { return "tenant " + r.Host }
	}))
	for _, guard := range []*idemhttp.Guard{inherited, own} {
		s.handler = guard.Wrap(created)
		s.deliver(slackEvent, "Host: a.example").WantFresh(t, 201)
		s.deliver(slackEvent, "Host: b.example").WantFresh(t, 201)
	}
}

func TestCustomSenderIsVerifiedByAFunctionOrByTheHandler(t *testing.T) {
	large := `{"n":1,"pad":"` + strings.Repeat("x", 2<<20) + `"}`
	s := newService(t, idemhttp.Options{}, created)
	s.handler = s.guard.Webhook(idemhttp.Webhook{Verify: func(r *http.Request, body []byte) error {
		if r.Header.Get("Size") != fmt.Sprint(len(body)) {
			return errors.New("the expected signature is hunter2")
		}
		return nil
	}}, "json:n").Wrap(created)
	if refusal := s.send("POST", "/", large).WantRefusal(t, 401, "signature-invalid", false); strings.Contains(refusal.Body+s.Logs.String(), "hunter2") {
		t.Error("the function's error was shown")
	}
	first := s.send("POST", "/", large, fmt.Sprint("Size: ", len(large))).WantFresh(t, 201)
	s.send("POST", "/", `{"n":1}`, "Size: 7").WantReplayOf(t, first)
	s.send("POST", "/", `{}`, "Size: 2").WantRefusal(t, 400, "key-missing", false)

	s.handler = s.guard.Webhook(idemhttp.Webhook{VerifyUpstream: true}, "header:Event").Wrap(http.HandlerFunc(refusesBad))
	s.send("POST", "/", "bad", "Event: 2").WantFresh(t, 400)
	first = s.send("POST", "/", "real", "Event: 2").WantFresh(t, 201)
	s.send("POST", "/", "real", "Event: 2").WantReplayOf(t, first)
}
