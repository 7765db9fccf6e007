package idemhttp_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

func TestReplayHasTheHandlersHeadersAndFreshOuterOnes(t *testing.T) {
	s := newService(t, idemhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Frame-Options", "SAMEORIGIN")
		w.Header().Del("Cache-Control")
		w.Header()["set-cookie"] = []string{"odd=1"}
		answers(201, "Location", "/orders/7", "Set-Cookie", "sid=1", "Link", "a", "Link", "b", "Vary", "Accept",
			"Date", "Mon, 01 Jan 2001 00:00:00 GMT", "Connection", "X-Hop", "X-Hop", "1", "Keep-Alive", "timeout=5")(w, r)
		w.Header().Set("X-Late", "1")
		w.Header().Set("Location", "/late")
	}).before(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Request-Id", r.Header.Get("X-Id"))
		w.Header().Set("Vary", r.Header.Get("X-Id"))
		w.Header().Set("X-Frame-Options", "DENY")
		w.Header().Set("Cache-Control", "private")
	}).listen()

	first := s.post("X-Id: one").WantFresh(t, 201).WantHeader(t, "Set-Cookie", "sid=1", "odd=1").WantHeader(t, "X-Request-Id", "one")
	replay := s.post("X-Id: two").WantReplayOf(t, first).WantHeader(t, "X-Request-Id", "two").WantHeader(t, "Vary", "two", "Accept")
	replay.WantHeader(t, "Set-Cookie").WantHeader(t, "X-Hop").WantHeader(t, "Keep-Alive").WantHeader(t, "X-Should-Retry")
	for _, answer := range []testkit.Answer{first, replay} {
		answer.WantHeader(t, "Location", "/orders/7").WantHeader(t, "Link", "a", "b").WantHeader(t, "X-Frame-Options", "SAMEORIGIN")
		answer.WantHeader(t, "Cache-Control").WantHeader(t, "X-Late").WantHeader(t, "Content-Type", "text/plain; charset=utf-8")
	}
	if strings.Contains(replay.Header.Get("Date"), "2001") {
		t.Error("the date was replayed")
	}
}

func TestCookiesCanBeReplayed(t *testing.T) {
	s := newService(t, idemhttp.Options{StoreCookies: true}, answers(201, "Set-Cookie", "sid=1"))
	s.post()
	s.post().WantHeader(t, "Set-Cookie", "sid=1")
}

func TestResponseIsStoredBeforeAnyOfItIsSent(t *testing.T) {
	client := httptest.NewRecorder()
	s := newService(t, idemhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
		created(w, r)
		flush(w)
	})
	s.Link.Inject(func(method string) testkit.Fault {
		if method == "Finish" && (client.Code != 200 || client.Flushed || client.Body.Len() > 0) {
			t.Error("the client has seen the response")
		}
		return testkit.None
	})
	if s.handler.ServeHTTP(client, s.request("POST", "/pay", "", theKey)); client.Code != 201 || s.Link.Calls("Finish") != 1 {
		t.Fatalf("got %d", client.Code)
	}
}

// Each handler is run bare and guarded, over both protocols, and must look the same.
func TestFirstAnswerAndReplayAreWhatTheBareHandlerGives(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"silent":     func(http.ResponseWriter, *http.Request) {},
		"no content": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(204); say(w, "dropped") },
		"two statuses": func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(202)
			w.WriteHeader(500)
			say(w, "<html>")
		},
		"redirect": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/done", http.StatusSeeOther) },
		"binary":   func(w http.ResponseWriter, _ *http.Request) { say(w, strings.Repeat("\x00\xff", 40_000)) },
		"declared length": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "5000")
			say(w, strings.Repeat("x", 5000))
		},
		"no type": func(w http.ResponseWriter, _ *http.Request) { w.Header()["Content-Type"] = nil; say(w, "<html>") },
		"trailers": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "X-Sum, X-Never")
			say(w, "body")
			w.Header().Set("X-Sum", "42")
		},
		"unannounced trailer": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain")
			say(w, "body")
			flush(w)
			w.Header().Set(http.TrailerPrefix+"X-Sum", "42")
		},
		"streamed trailer": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			w.Header().Set("Trailer", "X-Sum")
			say(w, "data: 1\n\n")
			flush(w)
			w.Header().Set("X-Sum", "42")
		},
	} {
		for _, http2 := range []bool{false, true} {
			t.Run(name+" "+strconv.FormatBool(http2), func(t *testing.T) {
				server := httptest.NewUnstartedServer(newService(t, idemhttp.Options{}, handler).handler)
				server.EnableHTTP2 = http2
				server.Config.ErrorLog = quiet
				server.StartTLS()
				defer server.Close()
				client := server.Client()
				client.CheckRedirect = testkit.Client().CheckRedirect
				send := func(headers ...string) testkit.Answer {
					got := testkit.Send(client, testkit.NewRequest(t.Context(), "POST", server.URL, "{}", headers...))
					for _, name := range []string{"Date", "Idempotent-Replayed", "Content-Length"} {
						got.Header.Del(name)
					}
					got.Trailer = http.Header{"X-Sum": got.Trailer["X-Sum"]}
					return got
				}
				bare := send()
				for _, got := range []testkit.Answer{send(theKey), send(theKey)} {
					if !reflect.DeepEqual(got, bare) || got.Err != nil {
						t.Fatalf("got %.300v\nwant %.300v", got, bare)
					}
				}
			})
		}
	}
}

func TestEarlyHintsAreNotTheStatus(t *testing.T) {
	s := newService(t, idemhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		created(w, r)
	}).listen()
	hints := 0
	r := s.request("POST", "/pay", `{"amount":1}`, theKey)
	r = r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(int, textproto.MIMEHeader) error { hints++; return nil },
	}))
	first := s.do(r).WantFresh(t, 201)
	if s.post().WantReplayOf(t, first); hints != 1 {
		t.Fatalf("%d hints", hints)
	}
}

func TestReplayIsReadableByTheClientThatAsks(t *testing.T) {
	const plain = `{"code":0}`
	for coding, compressor := range map[string]func(io.Writer) io.WriteCloser{
		"gzip":    func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
		"deflate": func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
		"br":      func(w io.Writer) io.WriteCloser { return brotli.NewWriter(w) },
		"zstd":    func(w io.Writer) io.WriteCloser { return testkit.Must(zstd.NewWriter(w)) },
	} {
		t.Run(coding, func(t *testing.T) {
			var packed bytes.Buffer
			writer := compressor(&packed)
			say(writer, plain)
			testkit.Check(writer.Close())
			judged := ""
			s := newService(t, idemhttp.Options{Outcome: func(r idemhttp.Response) idemhttp.Outcome { judged = string(r.Body); return idemhttp.ByStatus }},
				func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Content-Encoding", coding)
					w.Header().Set("Content-Length", strconv.Itoa(packed.Len()))
					w.Header().Set("Etag", `"1"`)
					say(w, packed.String())
				})
			first := s.post("Accept-Encoding: "+coding).WantFresh(t, 200)
			for _, accepts := range []string{"other, " + strings.ToUpper(coding) + ";q=0.5", "*"} {
				s.post("Accept-Encoding: "+accepts).WantReplayOf(t, first).WantHeader(t, "Content-Encoding", coding)
			}
			for _, accepts := range [][]string{nil, {"Accept-Encoding: identity"}, {"Accept-Encoding: *, " + coding + "; q=0"}} {
				s.post(accepts...).WantReplayOf(t, testkit.Answer{Status: 200, Body: plain}).
					WantHeader(t, "Content-Encoding").WantHeader(t, "Content-Length").WantHeader(t, "Etag", `W/"1"`)
			}
			if judged != plain {
				t.Errorf("the outcome function saw %q", judged)
			}
		})
	}
}

func TestDuplicatesCanBeRejected(t *testing.T) {
	s := newService(t, idemhttp.Options{RejectDuplicates: true}, created)
	s.post().WantFresh(t, 201)
	s.post().WantRefusal(t, 409, "duplicate", false)
	s.send("POST", "/pay", `{ "amount": 1 }`, theKey).WantRefusal(t, 409, "duplicate", false)
	s.wantRuns(1)
}

func TestGuardInsideAGuardDoesNotWaitForItself(t *testing.T) {
	s := newService(t, idemhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
		testkit.Must(io.Copy(w, r.Body))
		say(w, rand.Text())
	})
	s.handler = testkit.Must(s.guard.With(func(o *idemhttp.Options) { o.CompareBytes = true })).Wrap(s.handler)
	first := s.post().WantFresh(t, 200).WantText(t, `{"amount":1}`)
	s.post().WantReplayOf(t, first)
}

func TestHandlerCannotReachPastTheRecord(t *testing.T) {
	type leak struct {
		w    http.ResponseWriter
		body io.Reader
	}
	leaked := make(chan leak, 1)
	s := newService(t, idemhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
		if _, _, err := http.NewResponseController(w).Hijack(); !errors.Is(err, http.ErrNotSupported) {
			t.Errorf("Hijack = %v", err)
		}
		if deadline, _ := r.Context().Deadline(); http.NewResponseController(w).SetWriteDeadline(deadline) != nil || idem.Attempt(r.Context()) != 1 {
			t.Error("the deadline cannot be set, or the attempt is wrong")
		}
		leaked <- leak{w, r.Body}
	}).listen()
	s.post().WantFresh(t, 200)
	late := <-leaked
	_, writeErr := late.w.Write([]byte("late"))
	if n, readErr := late.body.Read(make([]byte, 9)); writeErr == nil || n > 0 || !errors.Is(readErr, http.ErrBodyReadAfterClose) {
		t.Fatalf("after the handler: write %v, read %d bytes and %v", writeErr, n, readErr)
	}
}
