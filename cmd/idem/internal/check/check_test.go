package check_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	"github.com/idem/idem/cmd/idem/internal/check"
	"github.com/idem/idem/internal/testkit"
)

func payment(url string) check.Options {
	return check.Options{
		URL: url, Body: []byte(`{"amount":100}`),
		Headers: []string{"Authorization: Bearer alice-token"}, OtherCaller: []string{"Authorization: Bearer bob-token"},
	}
}

func run(t *testing.T, options check.Options) check.Report {
	t.Helper()
	return testkit.Must(testkit.Must(check.New(options)).Run(t.Context()))
}

func table(report check.Report) string {
	var text strings.Builder
	testkit.Check(report.WriteTable(&text))
	return text.String()
}

// want checks the verdicts of repeat, concurrent, changed-body, hang-up and other-caller, in that order. A * stands for any verdict.
func want(t *testing.T, report check.Report, verdicts string, evidence ...string) {
	t.Helper()
	var all string
	for i, verdict := range strings.Split(verdicts, ", ") {
		result := report.Probes[i]
		all += result.Evidence + result.Remedy
		if verdict != "*" && string(result.Verdict) != verdict || result.Evidence == "" || (result.Remedy == "") != (result.Verdict == check.Pass) {
			t.Fatalf("want %s, got\n%s", verdicts, table(report))
		}
	}
	for _, text := range evidence {
		if !strings.Contains(all, text) {
			t.Errorf("want %q in\n%s", text, table(report))
		}
	}
}

const (
	allPass    = "pass, pass, pass, pass, pass"
	allUnclear = "cannot tell, cannot tell, cannot tell, cannot tell, cannot tell"
)

func TestOtherProductsConventionsPass(t *testing.T) {
	for name, a := range map[string]*api{
		"Stripe":            {replayHeader: "Idempotent-Replayed: true", reusedStatus: 400},
		"strict IETF draft": {wantsQuotes: true},
		"another header":    {keyHeader: "PayPal-Request-Id", reusedStatus: 409, inFlightStatus: 425},
		"refuses repeats":   {refusesRepeats: true},
		"XML":               {answer: answers("<order><id>#</id><state>paid</state></order>")},
		"a form's redirect": {answer: func(w http.ResponseWriter, r *http.Request, charge int) {
			http.Redirect(w, r, fmt.Sprint("/orders/", charge), http.StatusSeeOther)
		}},
		"a fresh envelope": {answer: func(w http.ResponseWriter, _ *http.Request, charge int) {
			fmt.Fprintf(w, `{"requestId":%q,"salt":%q,"sent":%q,"data":{"id":%d}}`, rand.Text(), rand.Text(), time.Now().Format(time.RFC3339Nano), charge)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := payment(a.start(t))
			options.KeyHeader = a.keyHeader
			report := run(t, options)
			want(t, report, allPass)
			if report.Verdict != check.Pass {
				t.Errorf("the verdict is %s", report.Verdict)
			}
		})
	}
}

func TestReplayHeaderIsEvidenceWhereBodiesGiveNone(t *testing.T) {
	a := &api{replayHeader: "X-Idempotency-Status: HIT", answer: answers("")}
	want(t, run(t, payment(a.start(t))), "pass, pass, pass, pass, cannot tell", a.replayHeader)
}

func TestBareAPIFails(t *testing.T) {
	for name, answer := range map[string]func(http.ResponseWriter, *http.Request, int){
		"an id":     nil,
		"a balance": answers(`{"account_id":7,"balance":-#}`),
		"prose":     answers("Order # was placed"),
		"an echo of the key": func(w http.ResponseWriter, r *http.Request, charge int) {
			fmt.Fprintf(w, `{"ref":%q,"id":%d}`, r.Header.Get("Idempotency-Key"), charge)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			want(t, run(t, payment((&api{ignoresKeys: true, answer: answer}).start(t))), "fail, fail, fail, fail, *", "so it ran again")
		})
	}
}

func TestResponsesThatShowNoRunGiveCannotTell(t *testing.T) {
	for name, a := range map[string]*api{
		"identical":       {answer: answers(`{"ok":true}`)},
		"empty":           {answer: answers("")},
		"always a replay": {answer: func(w http.ResponseWriter, _ *http.Request, _ int) { w.Header().Set("Idempotent-Replayed", "true") }},
		"only the key":    {answer: func(w http.ResponseWriter, r *http.Request, _ int) { fmt.Fprint(w, r.Header.Get("Idempotency-Key")) }},
		"only the clock":  {answer: func(w http.ResponseWriter, _ *http.Request, _ int) { fmt.Fprint(w, time.Now().UnixNano()) }},
		"only a trace id": {answer: answers(`{"trace_id":"#"}`)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a.ignoresKeys = true
			report := run(t, payment(a.start(t)))
			want(t, report, allUnclear)
			if report.Verdict != check.CannotTell || !report.Probed {
				t.Errorf("got %+v", report)
			}
		})
	}
}

func TestIDsThatDisagreeGiveCannotTellUntilOneIsIgnored(t *testing.T) {
	options := payment((&api{answer: func(w http.ResponseWriter, _ *http.Request, charge int) {
		fmt.Fprintf(w, `{"meta":{"call_id":%q},"id":%d}`, rand.Text(), charge)
	}}).start(t))
	want(t, run(t, options), "cannot tell", "meta.call_id", "--ignore")
	options.Ignore = []string{"call_id"}
	want(t, run(t, options), allPass)
}

func TestCheckThenWriteRaceIsCaught(t *testing.T) {
	var lookUps atomic.Int32
	overlap := make(chan struct{})
	a := &api{beforeClaim: func() {
		switch lookUps.Add(1) {
		case chargesBeforeBursts + 1:
			<-overlap
		case chargesBeforeBursts + 2:
			close(overlap)
		}
	}}
	want(t, run(t, payment(a.start(t))), "pass, fail, pass, pass, pass", "more than one ran", "one atomic step")
}

func TestMissingFingerprintIsCaught(t *testing.T) {
	want(t, run(t, payment((&api{ignoresBody: true}).start(t))), "pass, pass, fail, pass, pass",
		"amount 101 in place of 100 got 201 Created with the same id=ch_1", "Store a fingerprint")
}

func TestLeakToAnotherCallerIsCaught(t *testing.T) {
	want(t, run(t, payment((&api{ignoresCaller: true}).start(t))), "pass, pass, pass, pass, fail", "the first caller's result")
}

func TestHangUpFaults(t *testing.T) {
	for name, test := range map[string]struct {
		fault             func(a *api, w http.ResponseWriter, r *http.Request, key string, charge int)
		verdict, evidence string
	}{
		"the result is not stored": {func(a *api, w http.ResponseWriter, r *http.Request, key string, charge int) {
			a.forget(key)
			a.answer(w, r, charge)
		}, "fail", "id=ch_10 after id=ch_9, so it ran again"},
		"the work is dropped, perhaps rolled back": {func(a *api, _ http.ResponseWriter, _ *http.Request, key string, _ int) {
			a.forget(key)
		}, "cannot tell", "may have been done twice"},
		"the key stays in use": {func(a *api, w http.ResponseWriter, r *http.Request, _ string, charge int) {
			a.answer(w, r, charge)
		}, "cannot tell", "hang-up got 409 Conflict"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			want(t, run(t, payment((&api{afterHangUp: test.fault}).start(t))), "pass, pass, pass, "+test.verdict+", pass", test.evidence)
		})
	}
}

func TestRefusalForAnotherCauseIsNoPass(t *testing.T) {
	a := &api{ignoresBody: true, ignoresCaller: true}
	a.start(t)
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer alice-token":
			w.WriteHeader(http.StatusUnauthorized)
		case r.ContentLength != int64(len(`{"amount":100}`)):
			w.WriteHeader(http.StatusUnprocessableEntity)
		default:
			a.ServeHTTP(w, r)
		}
	})
	options := payment(url)
	options.ChangedBody = []byte(`{"amount":-100}`)
	want(t, run(t, options), "pass, pass, cannot tell, pass, cannot tell", "but a fresh key got 422", "but a fresh key got 401")
}

func TestAPIThatRefusesEverythingAfterTheFirstRequestIsNoPass(t *testing.T) {
	var requests atomic.Int32
	want(t, run(t, payment(serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) > 1 {
			http.Error(w, "sold out", http.StatusConflict)
		}
	}))), allUnclear, "sold out")
}

func TestLostReplyIsNotSentAgain(t *testing.T) {
	var requests atomic.Int32
	want(t, run(t, payment(serve(t, func(_ http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		testkit.Must(io.ReadAll(r.Body))
		panic(http.ErrAbortHandler)
	}))), allUnclear, "closed the connection")
	if requests.Load() != 1 {
		t.Errorf("it was sent %d times", requests.Load())
	}
}

func TestProbesThatLackAFlagAreSkipped(t *testing.T) {
	const image = "\xff\xfe\x00\r\n"
	report := run(t, check.Options{Method: "put", Body: []byte(image), Headers: []string{"Content-Type: image/png"}, URL: (&api{
		answer: func(w http.ResponseWriter, r *http.Request, charge int) {
			fmt.Fprint(w, charge)
			if r.Method != http.MethodPut || r.ContentLength != int64(len(image)) {
				t.Errorf("got a %s of %d bytes", r.Method, r.ContentLength)
			}
		},
	}).start(t)})
	want(t, report, "pass, pass, skipped, pass, skipped", "--changed-data", "--other-caller")
	if report.Verdict != check.Pass {
		t.Errorf("the verdict is %s", report.Verdict)
	}
}

func TestOnlyTheGivenURLIsContacted(t *testing.T) {
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("another server was contacted") })
	t.Setenv("HTTP_PROXY", elsewhere)
	for _, status := range []int{301, 302, 303, 307, 308} {
		var requests atomic.Int32
		report := run(t, payment(serve(t, func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			http.Redirect(w, r, elsewhere, status)
		})))
		want(t, report, allUnclear, "a redirect that was not followed")
		if report.Probed || requests.Load() != 1 {
			t.Errorf("%d: %d requests gave %+v", status, requests.Load(), report)
		}
	}
}

func TestFirstRequestThatIsNotAcceptedEndsTheCheck(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	for evidence, url := range map[string]string{
		"certificate":              untrusted.URL,
		"400 Bad Request (no sku)": serve(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no sku", http.StatusBadRequest) }),
		"larger than 8 MiB":        serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 9<<20)) }),
		"302 Found, a redirect": serve(t, func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "https://"+r.Host, http.StatusFound)
		}),
	} {
		report := run(t, payment(url))
		want(t, report, allUnclear, evidence)
		if report.Probed {
			t.Errorf("%s: probed", evidence)
		}
	}
}

func TestSilentServerMeetsTheTimeoutOrAnInterrupt(t *testing.T) {
	done := make(chan struct{})
	defer close(done)
	var reached atomic.Bool
	options := payment(serve(t, func(http.ResponseWriter, *http.Request) { reached.Store(true); <-done }))
	// A short timeout may pass while the connection is still being made. The report must be the
	// same then, and the timeout grows until a request has reached the server, however slow the machine is.
	for options.Timeout = time.Microsecond; !reached.Load(); options.Timeout *= 2 {
		want(t, run(t, options), allUnclear, fmt.Sprintf("the --timeout of %s passed", options.Timeout))
	}

	ctx, interrupt := context.WithCancel(t.Context())
	checker := testkit.Must(check.New(payment(serve(t, func(http.ResponseWriter, *http.Request) { interrupt(); <-done }))))
	if _, err := checker.Run(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestServersTextStaysTextAndShowsNoSecret(t *testing.T) {
	const escapes = "\x1b[2J\u009b\u202e\r\n"
	for name, handler := range map[string]http.HandlerFunc{
		"an error that echoes the request": func(w http.ResponseWriter, r *http.Request) {
			_, password, _ := r.BasicAuth()
			http.Error(w, fmt.Sprint(escapes, password, r.URL, r.Header["Cookie"], r.Header["Authorization"], string(testkit.Must(io.ReadAll(r.Body)))), http.StatusForbidden)
		},
		"an id": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"id":"\u001b[2J\u202e%s hunter\u0033 %s"}`, rand.Text(), strings.Repeat("long", 999))
		},
		"a new key": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"api_key":"hunter6%s"}`, rand.Text()) },
	} {
		url := strings.Replace(serve(t, handler), "//", "//alice:hunter1@", 1) + "/pay?token=hunter2"
		report := run(t, check.Options{URL: url, Headers: []string{"Cookie: sid=hunter3"}, Body: []byte(`{"password":"hunter4"}`)})
		var asJSON strings.Builder
		testkit.Check(report.WriteJSON(&asJSON))
		text := table(report) + asJSON.String()
		if strings.Contains(text, "hunter") || strings.Contains(text, "YWxpY2U6") || strings.Contains(text, strings.Repeat("long", 99)) ||
			!strings.ContainsAny(text, "*\ufffd") ||
			strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%s: got %q", name, text)
		}
	}
}

func TestBodyIsSentAsMeantAndChangedHarmlessly(t *testing.T) {
	const json, form = "application/json ", "application/x-www-form-urlencoded "
	for given, sent := range map[string][2]string{
		"\ufeff{\"to\":7,\r\n\"unitPrice\": 9.99}": {json + "{\"to\":7,\r\n\"unitPrice\": 9.99}", json + "{\"to\":7,\r\n\"unitPrice\": 9.98}"},
		"\xff\xfe{\x00}\x00":                       {json + `{}`, json + `{"idem_check":"changed"}`},
		`{"value":"a@b.example","note":"茶"}`:       {json + `{"value":"a@b.example","note":"茶"}`, json + `{"value":"a@b.example","note":"茶x"}`},
		`{"account":12,"item":34}`:                 {json + `{"account":12,"item":34}`, json + `{"idem_check":"changed","account":12,"item":34}`},
		"to=7&amount=10\r\n":                       {form + "to=7&amount=10", form + "to=7&amount=11"},
		`{"note":"a\"b"}`:                          {json + `{"note":"a\"b"}`, json + `{"note":"a\"bx"}`},
		"to=7":                                     {form + "to=7", form + "to=7&idem_check=changed"},
		"<o><qty>2</qty></o>":                      {"application/xml <o><qty>2</qty></o>", "application/xml <o><qty>3</qty></o>"},
	} {
		t.Run(sent[0], func(t *testing.T) {
			t.Parallel()
			var mu sync.Mutex
			seen := map[string]int{}
			run(t, check.Options{Body: []byte(given), URL: serve(t, func(_ http.ResponseWriter, r *http.Request) {
				body := testkit.Must(io.ReadAll(r.Body))
				mu.Lock()
				defer mu.Unlock()
				seen[r.Header.Get("Content-Type")+" "+string(body)]++
			})})
			mu.Lock()
			defer mu.Unlock()
			if len(seen) != 2 || seen[sent[0]] == 0 || seen[sent[1]] != 1 {
				t.Errorf("sent %v", seen)
			}
		})
	}
}
