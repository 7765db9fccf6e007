package check_test

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	"github.com/idem/idem/internal/check"
	"github.com/idem/idem/internal/testkit"
)

func run(t *testing.T, options check.Options) (check.Report, string) {
	t.Helper()
	report := testkit.Must(testkit.Must(check.New(options)).Run(t.Context()))
	var table strings.Builder
	testkit.Check(report.WriteTable(&table))
	return report, table.String()
}

func TestVerdicts(t *testing.T) {
	t.Parallel()
	// In the order repeat, concurrent, changed-body, hang-up, other-caller.
	const sound, unprotected, unreadable = "pass pass pass pass pass", "fail fail fail fail pass", "? ? ? ? ?"
	for name, test := range map[string]struct {
		handler http.Handler
		gateway bool
		options check.Options
		want    string
	}{
		"gateway":                     {handler: slow(bare(`{"id":{n}}`)), gateway: true, want: sound},
		"gateway, constant responses": {handler: slow(bare(`ok`)), gateway: true, want: sound},
		"bare":                        {handler: bare(`{"id":{n}}`), want: unprotected},
		"bare, with a key's echo":     {handler: bare(`{"echo_id":"{key}","receipt":"{random}"}`), want: unprotected},
		"bare text":                   {handler: bare(`order {n} made at {time}`), want: unprotected},
		"bare XML":                    {handler: bare(`<order><id>{random}</id></order>`), want: unprotected},
		"constant responses":          {handler: bare(`{"ok":true}`), want: unreadable},
		"only incidental members":     {handler: bare(`{"requestId":"{random}","made":"{time}","clock":{unix},"echo":"{key}"}`), want: unreadable},
		"ignored member":              {handler: bare(`{"meta":{"edge":"{random}"}}`), options: check.Options{Ignore: []string{"meta"}}, want: unreadable},
		"like Stripe":                 {handler: stripeLike(func(*api) {}), want: sound},
		"other conventions": {
			handler: stripeLike(func(a *api) { a.keyHeader, a.replayHeader, a.reusedStatus, a.replayStatus = "X-Key", "", 409, 200 }),
			options: check.Options{KeyHeader: "X-Key", Method: "patch"}, want: sound,
		},
		"check, then write":      {handler: stripeLike(func(a *api) { a.racy = true }), want: "pass fail pass pass pass"},
		"no fingerprint":         {handler: stripeLike(func(a *api) { a.noFingerprint = true }), want: "pass pass fail pass pass"},
		"leak across callers":    {handler: stripeLike(func(a *api) { a.sharedKeys = true }), want: "pass pass pass pass fail"},
		"cancelled by a hang-up": {handler: stripeLike(func(a *api) { a.cancels = true }), want: "pass pass pass fail pass"},
		"cancelled, no counter":  {handler: stripeLike(func(a *api) { a.cancels, a.randomIDs = true, true }), want: "pass pass pass ? pass"},
		"refusals for other causes": {want: "? ? ? ? ?", handler: func() http.HandlerFunc {
			var seen atomic.Int32
			return func(w http.ResponseWriter, _ *http.Request) {
				if seen.Add(1) > 1 {
					http.Error(w, "sold out", http.StatusConflict)
				}
			}
		}()},
		"rejected": {handler: http.NotFoundHandler(), want: unreadable},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := test.options
			options.URL = map[bool]func(*testing.T, http.Handler) string{false: serve, true: behindGateway}[test.gateway](t, test.handler) + "/charges"
			options.Body = []byte(`{"amount":100}`)
			options.Headers, options.OtherCaller = []string{"Authorization: Bearer alice"}, []string{"Authorization: Bearer bob"}
			report, table := run(t, options)
			var verdicts []string
			for _, result := range report.Probes {
				verdicts = append(verdicts, strings.Replace(string(result.Verdict), "cannot tell", "?", 1))
				if result.Evidence == "" || (result.Remedy == "") != (result.Verdict == check.Pass) {
					t.Errorf("%+v lacks evidence or a remedy", result)
				}
			}
			if got := strings.Join(verdicts, " "); got != test.want || (report.Verdict == check.Fail) != strings.Contains(test.want, "fail") {
				t.Errorf("got %s, want %s\n%s", got, test.want, table)
			}
		})
	}
}

func TestOnlyTheURLIsContacted(t *testing.T) {
	elsewhere := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("another host was contacted") }))
	t.Setenv("HTTP_PROXY", elsewhere)
	for _, status := range []int{301, 302, 303, 307, 308} {
		if report, table := run(t, check.Options{URL: serve(t, http.RedirectHandler(elsewhere, status))}); report.Probed || !strings.Contains(report.Probes[0].Evidence, "not followed") {
			t.Error(table)
		}
	}
}

func TestALostReplyIsNotSentAgain(t *testing.T) {
	var seen atomic.Int32
	_, table := run(t, check.Options{URL: serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		seen.Add(1)
		panic(http.ErrAbortHandler)
	}))})
	if seen.Load() != 1 || !strings.Contains(table, "closed the connection") {
		t.Errorf("%d requests gave\n%s", seen.Load(), table)
	}
}

func TestResponsesAreBounded(t *testing.T) {
	endless := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 1<<16))
		}
	}))
	silent := serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	for want, options := range map[string]check.Options{"larger": {URL: endless}, "--timeout": {URL: silent, Timeout: 50 * time.Millisecond}} {
		if report, table := run(t, options); report.Verdict != check.CannotTell || !strings.Contains(table, want) {
			t.Error(table)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := testkit.Must(check.New(check.Options{URL: silent})).Run(ctx); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestOutputHoldsNoCredentialOrControlCharacter(t *testing.T) {
	for _, status := range []int{201, 401} {
		var runs atomic.Int32
		url := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			user, password, _ := r.BasicAuth()
			w.WriteHeader(status)
			fmt.Fprintf(w, `{"id":"%d\u001b[2J\u009b\u202e\r %s %s %s %s %s %s"}`, runs.Add(1), user, password, r.Header.Get("Authorization"),
				strings.ReplaceAll(r.Header.Get("X-Shop"), "/", `\u002f`), r.URL.RawQuery, strings.Repeat("long", 999))
		}))
		report, table := run(t, check.Options{URL: strings.Replace(url, "//", "//carol:hunter2@", 1) + "/?key=q%2Bry", Headers: []string{"X-Shop: shp/4711"}})
		var document strings.Builder
		testkit.Check(report.WriteJSON(&document))
		for _, secret := range []string{"carol", "hunter2", base64.StdEncoding.EncodeToString([]byte("carol:hunter2")), "4711", "q%2Bry", strings.Repeat("long", 99)} {
			if strings.Contains(table+document.String(), secret) {
				t.Errorf("%s is printed:\n%s", secret, table)
			}
		}
		if !strings.Contains(table, "***") || strings.ContainsFunc(table, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%q", table)
		}
	}
}

func TestBodiesAreSentAsMeantAndChangedHarmlessly(t *testing.T) {
	t.Parallel()
	const json, form = "application/json ", "application/x-www-form-urlencoded "
	for _, test := range []struct{ given, header, sent, changed string }{
		{given: "\ufeff{\"to\": 7,\r\n\"unitPrice\": 9.99}\r\n", sent: json + "{\"to\": 7,\r\n\"unitPrice\": 9.99}\r\n", changed: json + "{\"to\": 7,\r\n\"unitPrice\": 9.98}\r\n"},
		{given: "\xff\xfe{\x00}\x00", sent: json + "{}", changed: json + `{"idem_check":"changed"}`},
		{given: `{"account":1}`, sent: json + `{"account":1}`, changed: json + `{"idem_check":"changed","account":1}`},
		{given: `{"note":"a\"b"}`, sent: json + `{"note":"a\"b"}`, changed: json + `{"note":"a\"bx"}`},
		{given: "\ufeffto=7&amount=100\r\n", sent: form + "to=7&amount=100", changed: form + "to=7&amount=101"},
		{given: "<a><qty>1</qty></a>", sent: "application/xml <a><qty>1</qty></a>", changed: "application/xml <a><qty>2</qty></a>"},
		{given: "\xff\xfe\x00\r\n", header: "Content-Type: image/png", sent: "image/png \xff\xfe\x00\r\n"},
	} {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			var mu sync.Mutex
			var seen []string
			url := serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				body := testkit.Must(io.ReadAll(r.Body))
				mu.Lock()
				defer mu.Unlock()
				if request := r.Header.Get("Content-Type") + " " + string(body); !slices.Contains(seen, request) {
					seen = append(seen, request)
				}
			}))
			run(t, check.Options{URL: url, Body: []byte(test.given), Headers: []string{cmp.Or(test.header, "Accept: */*")}})
			mu.Lock()
			defer mu.Unlock()
			if want := slices.Compact([]string{test.sent, cmp.Or(test.changed, test.sent)}); !slices.Equal(seen, want) {
				t.Errorf("%q was sent as %q, want %q", test.given, seen, want)
			}
		})
	}
}
