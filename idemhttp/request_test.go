package idemhttp_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

func TestWhichRequestsAreProtected(t *testing.T) {
	for _, test := range []struct {
		method  string
		headers []string
		runs    int32
	}{
		{"POST", []string{theKey}, 1}, {"PATCH", []string{theKey}, 1}, {"PUT", []string{theKey}, 1}, {"DELETE", []string{theKey}, 1},
		{"MKCOL", []string{theKey}, 1}, {"POST", nil, 2},
		{"GET", []string{theKey}, 2}, {"HEAD", []string{theKey}, 2}, {"OPTIONS", []string{theKey}, 2}, {"TRACE", []string{"Idempotency-Key:"}, 2},
		{"POST", []string{theKey, "Connection: Upgrade", "Upgrade: tcp"}, 1},
		{"GET", []string{theKey, "Connection: Upgrade", "Upgrade: websocket"}, 2},
		{"POST", []string{theKey, "Upgrade: tcp"}, 1},
		{"POST", []string{theKey, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c"}, 1},
	} {
		t.Run(fmt.Sprint(test.method, test.headers), func(t *testing.T) {
			s := newService(t, idemhttp.Options{}, created)
			s.send(test.method, "/pay", "", test.headers...).WantFresh(t, 201)
			s.send(test.method, "/pay", "", test.headers...)
			s.wantRuns(test.runs)
		})
	}
}

func TestRequiredAppliesToPostAndPatch(t *testing.T) {
	s := newService(t, idemhttp.Options{Required: true, KeyHeader: "x-request-key"}, created)
	s.post().WantRefusal(t, 400, "key-missing", false).WantText(t, "X-Request-Key")
	s.send("PATCH", "/pay", "").WantRefusal(t, 400, "key-missing", false)
	for _, offer := range []string{"Upgrade: h2c", "Upgrade:"} {
		s.post("Connection: Upgrade", offer).WantRefusal(t, 400, "key-missing", false)
	}
	s.wantRuns(0)
	s.post("Connection: Upgrade", "Upgrade: tcp").WantFresh(t, 201)
	for _, method := range []string{"PUT", "DELETE", "GET"} {
		s.send(method, "/pay", "").WantFresh(t, 201)
	}
	first := s.post("X-Request-Key: 1").WantFresh(t, 201)
	s.post("X-Request-Key: 1").WantReplayOf(t, first)
}

func TestRequestWithoutAKeyIsLeftAlone(t *testing.T) {
	body := &struct{ io.ReadCloser }{io.NopCloser(strings.NewReader("x"))}
	s := newService(t, idemhttp.Options{}, func(_ http.ResponseWriter, r *http.Request) {
		if _, limited := r.Context().Deadline(); limited || r.Body != io.ReadCloser(body) {
			t.Error("the request has a deadline, or its body was buffered")
		}
	})
	r := s.request("POST", "/pay", "")
	r.Body = body
	s.do(r).WantFresh(t, 200)
}

func withKeys(keys ...string) (headers []string) {
	for _, key := range keys {
		headers = append(headers, "Idempotency-Key:"+key)
	}
	return headers
}

func TestSpellingsOfAKey(t *testing.T) {
	s := newService(t, idemhttp.Options{}, created)
	for _, spellings := range [][][]string{
		{{"abc"}, {`"abc"`}, {" \tabc\t"}, {"abc", `"abc"`}},
		{{"ABC"}}, {{`" abc"`}}, {{"a, b"}},
		{{`a"b\c`}, {`"a\"b\\c"`}},
		{{strings.Repeat("~", 255)}, {`"` + strings.Repeat("~", 255) + `"`}},
	} {
		first := s.send("POST", "/pay", "", withKeys(spellings[0]...)...).WantFresh(t, 201)
		for _, lines := range spellings {
			s.send("POST", "/pay", "", withKeys(lines...)...).WantReplayOf(t, first)
		}
	}
}

func TestInvalidKeys(t *testing.T) {
	s := newService(t, idemhttp.Options{}, created)
	for cause, cases := range map[string][][]string{
		"is blank":       {{""}, {"  "}, {`""`}, {`" "`}, {"a", ""}},
		"256 characters": {{strings.Repeat("k", 256)}},
		"has byte":       {{"clé"}, {"a\tb"}, {"0123456\x7f89"}, {"01234567\x1f1234567"}, {"\xff2345678"}},
		"quoted string":  {{`"a`}, {`"a"b`}, {`"a", "b"`}, {`"a\n"`}, {`"a\`}},
		"different keys": {{"a", "b"}},
	} {
		for _, lines := range cases {
			s.send("POST", "/pay", "", withKeys(lines...)...).WantRefusal(t, 400, "key-invalid", false).WantText(t, cause)
		}
	}
	s.wantRuns(0)
}

func TestKeyOnAnotherRequestIsReused(t *testing.T) {
	s := newService(t, idemhttp.Options{}, created)
	first := s.send("POST", "/pay?a=1&b=2", `{"x":1,"y":2}`, theKey).WantFresh(t, 201)
	for range 2 { // the second time, each request's bytes have been seen before
		s.send("POST", "/pay?a=1&b=2", `{"x":1,"y":2}`, theKey).WantReplayOf(t, first)
		s.send("POST", "/pay?b=2&a=1", "\ufeff{ \"y\": 2,\r\n\"x\": 1 }", theKey, "User-Agent: other").WantReplayOf(t, first)
		for _, other := range []testkit.Answer{
			s.send("PUT", "/pay?a=1&b=2", `{"x":1,"y":2}`, theKey),
			s.send("POST", "/refund?a=1&b=2", `{"x":1,"y":2}`, theKey),
			s.send("POST", "/pay?a=1&b=3", `{"x":1,"y":2}`, theKey),
			s.send("POST", "/pay?a=1&b=2", `{"x":1,"y":2.0}`, theKey),
			s.send("POST", "/pay?a=1&b=2", `{"x":1,"y":2}`, theKey, "Host: other.example"),
			s.send("POST", "/pay?a=1&b=2", `{"x":1,"y":2}`, theKey, "Content-Type: text/plain"),
			s.send("POST", "/pay?a=1&b=2", `{"x":1,"y":2}`, theKey, "Content-Encoding: gzip"),
		} {
			other.WantRefusal(t, 422, "key-reused", false)
		}
	}
	s.wantRuns(1)
}

func TestWholeBodyCountsAtEverySize(t *testing.T) {
	for _, size := range []int{1, 4095, 4096, 16 << 10, 16<<10 + 1, 1 << 20, 1<<20 + 1} {
		s := newService(t, idemhttp.Options{}, created)
		body := strings.Repeat("x", size-1)
		first := s.send("POST", "/pay", body+"a", theKey).WantFresh(t, 201)
		s.send("POST", "/pay", body+"a", theKey).WantReplayOf(t, first)
		s.send("POST", "/pay", body+"b", theKey).WantRefusal(t, 422, "key-reused", false)
		s.send("POST", "/pay", body+"a", theKey, "Authorization: other").WantRefusal(t, 409, "caller-mismatch", false)
	}
}

func TestFingerprintOptions(t *testing.T) {
	s := newService(t, idemhttp.Options{Ignore: []string{"json:nonce", "query:ts"}}, created)
	first := s.send("POST", "/pay?ts=1", `{"a":1,"nonce":1}`, theKey).WantFresh(t, 201)
	s.send("POST", "/pay?ts=2", `{"a":1,"nonce":2}`, theKey).WantReplayOf(t, first)

	s = newService(t, idemhttp.Options{CompareBytes: true}, created)
	s.send("POST", "/pay", `{"a":1}`, theKey).WantFresh(t, 201)
	s.send("POST", "/pay", `{"a": 1}`, theKey).WantRefusal(t, 422, "key-reused", false)
}

func TestStrippedPrefixStillCounts(t *testing.T) {
	s := newService(t, idemhttp.Options{}, created)
	mux := http.NewServeMux()
	mux.Handle("/v1/", http.StripPrefix("/v1", s.handler))
	mux.Handle("/v2/", http.StripPrefix("/v2", s.handler))
	s.handler = mux
	s.listen().send("POST", "/v1/pay", "", theKey).WantFresh(t, 201)
	s.send("POST", "/v2/pay", "", theKey).WantRefusal(t, 422, "key-reused", false)
}

func TestRecordIsBoundToItsCredentials(t *testing.T) {
	for _, name := range []string{"Authorization", "Cookie", "X-API-Key", "Api-Key", "X-Auth-Token"} {
		s := newService(t, idemhttp.Options{}, created)
		first := s.post(name+": alice").WantFresh(t, 201)
		s.post(name+": alice").WantReplayOf(t, first)
		for _, other := range []testkit.Answer{
			s.post(name + ": bob"), s.post(), s.post(name+": alice", name+": bob"), s.send("POST", "/other", "", theKey, name+": bob"),
		} {
			other.WantRefusal(t, 409, "caller-mismatch", false).WantText(t, "may have succeeded").WantText(t, "do not try a new key")
		}
		s.wantRuns(1)
	}
}

func TestRecordIsBoundToTheClientCertificate(t *testing.T) {
	s := newService(t, idemhttp.Options{}, created)
	as := func(name string) testkit.Answer {
		r := s.request("POST", "/pay", "", theKey)
		r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte(name)}}}
		return s.do(r)
	}
	first := as("alice").WantFresh(t, 201)
	as("bob").WantRefusal(t, 409, "caller-mismatch", false)
	as("alice").WantReplayOf(t, first)
}

func TestCredentialsCanBeNamed(t *testing.T) {
	credentials := []string{"cookie:session"}
	for i := range 20 {
		credentials = append(credentials, fmt.Sprint("header:X-", i))
	}
	s := newService(t, idemhttp.Options{Credentials: credentials}, created)
	first := s.post(`Cookie: ga=1; session={"u":"é"}`, "X-19: a").WantFresh(t, 201)
	s.post(`Cookie: session={"u":"é"}; ga=2`, "X-19: a").WantReplayOf(t, first)
	s.post(`Cookie: session={"u":"é"}`, "X-19: a", "Authorization: new").WantRefusal(t, 409, "caller-mismatch", false)
	s.post(`Cookie: session={"u":"x"}`, "X-19: a").WantRefusal(t, 409, "caller-mismatch", false)
	s.post(`Cookie: session={"u":"é"}`, "X-19: b").WantRefusal(t, 409, "caller-mismatch", false)
}

func TestScopeGivesEachCallerItsOwnKeys(t *testing.T) {
	const form = "Content-Type: application/x-www-form-urlencoded"
	for source, as := range map[string]func(*service, string) testkit.Answer{
		"Header: x-account": func(s *service, id string) testkit.Answer { return s.post("X-Account: " + id) },
		"cookie:account":    func(s *service, id string) testkit.Answer { return s.post("Cookie: a=b; account=" + id) },
		"query:account":     func(s *service, id string) testkit.Answer { return s.send("POST", "/pay?account="+id, "", theKey) },
		"path:account":      func(s *service, id string) testkit.Answer { return s.send("POST", "/of/"+id, "", theKey) },
		"form:account":      func(s *service, id string) testkit.Answer { return s.send("POST", "/pay", "account="+id, theKey, form) },
		"json:payer.id": func(s *service, id string) testkit.Answer {
			return s.send("POST", "/pay", `{"payer":{"id":"`+id+`"}}`, theKey)
		},
	} {
		t.Run(source, func(t *testing.T) {
			s := newService(t, idemhttp.Options{ScopeFrom: []string{source}}, created)
			mux := http.NewServeMux()
			mux.Handle("/pay", s.handler)
			mux.Handle("/of/{account...}", s.handler)
			s.handler = mux
			alice, bob := as(s, "alice").WantFresh(t, 201), as(s, "bob").WantFresh(t, 201)
			as(s, "alice").WantReplayOf(t, alice)
			as(s, "bob").WantReplayOf(t, bob)
			as(s, "").WantRefusal(t, 400, "scope-missing", false)
			s.wantRuns(2)
		})
	}
}

func TestScopeOfSeveralSourcesNeedsOneValueFromEach(t *testing.T) {
	s := newService(t, idemhttp.Options{ScopeFrom: []string{"header:A", "header:B"}}, created)
	first := s.post("A: x", "B: y,z").WantFresh(t, 201)
	s.post("A: x,y", "B: z").WantFresh(t, 201)
	s.post("A: x", "A: x", "B: y,z").WantReplayOf(t, first)
	s.post("A: x").WantRefusal(t, 400, "scope-missing", false).WantText(t, "header:B")
	s.post("A: x", "A: other", "B: y,z").WantRefusal(t, 400, "scope-missing", false).WantText(t, "several values")
}

func TestOnlyATrustedScopeLetsARefreshedTokenReplay(t *testing.T) {
	account := []string{"header:X-Account"}
	for name, options := range map[string]idemhttp.Options{
		"function":  {Scope: func(r *http.Request) string { return r.Header.Get("X-Account") }},
		"trusted":   {ScopeFrom: account, ScopeTrusted: true},
		"untrusted": {ScopeFrom: account},
	} {
		s := newService(t, options, created)
		first := s.post("X-Account: 1", "Authorization: old").WantFresh(t, 201)
		if retry := s.post("X-Account: 1", "Authorization: new"); name == "untrusted" {
			retry.WantRefusal(t, 409, "caller-mismatch", false)
		} else {
			retry.WantReplayOf(t, first)
		}
		s.post("X-Account: 2", "Authorization: old").WantFresh(t, 201)
		s.post("Authorization: old").WantRefusal(t, 400, "scope-missing", false)
	}
}

func TestForgedScopeCannotReadARecordOfATrustedOne(t *testing.T) {
	s := newService(t, idemhttp.Options{ScopeFrom: []string{"header:X-Account"}, ScopeTrusted: true}, created)
	s.post("X-Account: 1").WantFresh(t, 201)
	s.handler = testkit.Must(s.guard.With(func(o *idemhttp.Options) { o.ScopeTrusted = false })).Wrap(created)
	s.post("X-Account: 1").WantRefusal(t, 409, "caller-mismatch", false)
}

func TestRecordAndLogHoldLabelsButNoCredentials(t *testing.T) {
	for _, scope := range []string{"cookie:sid", "header:authorization", "query:token"} {
		s := newService(t, idemhttp.Options{
			ScopeFrom: []string{scope}, Credentials: []string{"query:token"},
			Labels: []string{"json:order.id", "header:X-Api-Key", "json:absent"},
		}, created)
		s.send("POST", "/pay?token=secret", `{"order":{"id":7}}`, theKey, "Cookie: sid=secret", "Authorization: secret", "X-Api-Key: secret").WantFresh(t, 201)
		record := s.records()[0]
		info := testkit.Must(record.Info())
		labels := []idem.Label{{Name: "order.id", Value: "7"}, {Name: "X-Api-Key", Value: idem.Conceal("secret")}}
		if info.Key != "k" || info.Method != "POST" || info.Path != "/pay" || info.Scope != idem.Conceal("secret") || !reflect.DeepEqual(info.Labels, labels) {
			t.Errorf("the record says %+v", info)
		}
		if strings.Contains(string(record.Meta), "secret") || s.Logs.Has("secret") || !s.Logs.Has("outcome=executed") {
			t.Errorf("the record is %q, and the log %s", record.Meta, s.Logs)
		}
	}
}

// Buffers are reused between requests, and recent requests share a table.
func TestConcurrentCallersGetTheirOwnAnswers(t *testing.T) {
	s := newService(t, idemhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Key", r.Header.Get("Idempotency-Key"))
		testkit.Must(io.Copy(w, r.Body))
	})
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for n := range 1000 {
				key := fmt.Sprintf("%04d", (n*7+caller)%500)
				if got := s.send("POST", "/pay", key, withKeys(key)...); got.Body != key || got.Header.Get("X-Key") != key {
					t.Errorf("key %s got %v %q", key, got.Header, got.Body)
				}
			}
		})
	}
	callers.Wait()
	s.wantRuns(500)
}

func TestBadOptionsNameTheirCause(t *testing.T) {
	s := newService(t, idemhttp.Options{}, created)
	for want, options := range map[string]idemhttp.Options{
		`"X-Account" is not a source`: {ScopeFrom: []string{"X-Account"}},
		`"json:a..b" is not a source`: {Labels: []string{"json:a..b"}},
		"choose one":                  {ScopeFrom: []string{"header:A"}, Scope: func(*http.Request) string { return "" }},
		"there is none":               {ScopeTrusted: true},
		"not a field to ignore":       {Ignore: []string{"nonce"}},
		"compared as bytes":           {Ignore: []string{"json:nonce"}, CompareBytes: true},
		"not a header name":           {KeyHeader: "My Key"},
		"400 to 599":                  {InProgressStatus: 202},
		"at most 64 MiB":              {MaxResponseBytes: 1 << 30},
		"lease is":                    {Policy: idem.Policy{Lease: 30}},
		"spool directory":             {Buffers: idemhttp.Buffers{SpoolDir: t.TempDir() + "/missing"}},
	} {
		if _, err := idemhttp.New(s.Engine, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if _, err := s.guard.With(func(o *idemhttp.Options) { o.Buffers.MaxMemoryBytes = 1 }); err == nil {
		t.Error("With changed the buffers")
	}
}
