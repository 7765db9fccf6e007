package idemhttp_test

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

func hashesBody(w http.ResponseWriter, r *http.Request) {
	hash := sha256.New()
	size := testkit.Must(io.Copy(hash, r.Body))
	fmt.Fprintf(w, "%d %d %x", r.ContentLength, size, hash.Sum(nil))
}

// chunked hides a body's length.
func chunked(r *http.Request) *http.Request {
	r.ContentLength = -1
	return r
}

func TestHandlerGetsTheWholeBodyAndTheLimitIsExact(t *testing.T) {
	for _, limit := range []int{1, 5000, 1 << 20, 1<<20 + 1, 3 << 20} {
		dir := t.TempDir()
		s := newService(t, idemhttp.Options{MaxRequestBytes: int64(limit), Buffers: idemhttp.Buffers{SpoolDir: dir}}, hashesBody).listen()
		body := strings.Repeat("0123456789", limit)[:limit]
		first := s.do(chunked(s.request("POST", "/pay", body, theKey))).WantFresh(t, 200)
		first.WantText(t, fmt.Sprintf("%d %d %x", limit, limit, sha256.Sum256([]byte(body))))
		s.send("POST", "/pay", body, theKey).WantReplayOf(t, first)

		s.url = "" // a real client may see the connection close before the refusal
		s.send("POST", "/pay", body+"!", withKeys("new")...).WantRefusal(t, 413, "body-too-large", false).WantText(t, strconv.Itoa(limit))
		s.do(chunked(s.request("POST", "/pay", body+"!", withKeys("new")...))).WantRefusal(t, 413, "body-too-large", false)
		if s.wantRuns(1); len(testkit.Must(os.ReadDir(dir))) > 0 || len(s.records()) != 1 {
			t.Error("a spool file or a record was left behind")
		}
	}
}

func TestLargestRequestNeedsLittleMemory(t *testing.T) {
	s := newService(t, idemhttp.Options{}, hashesBody)
	body := `["` + strings.Repeat("x", 64<<20-4) + `"]`
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	s.send("POST", "/pay", body, theKey).WantFresh(t, 200).WantText(t, "67108864 67108864")
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 8<<20 {
		t.Errorf("it allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
	s.send("POST", "/pay", body+" ", theKey).WantRefusal(t, 413, "body-too-large", false)
}

func TestIncompleteBodyClaimsNothing(t *testing.T) {
	s := newService(t, idemhttp.Options{BodyTimeout: 20 * time.Millisecond}, created).listen()
	for rest, status := range map[string]int{"Content-Length: 99\r\n\r\n{": 408, "Transfer-Encoding: chunked\r\n\r\nnonsense\r\n": 400} {
		conn := testkit.Must(new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(s.url, "http://")))
		say(conn, "POST /pay HTTP/1.1\r\nHost: h\r\n"+theKey+"\r\n"+rest)
		testkit.Read(testkit.Must(http.ReadResponse(bufio.NewReader(conn), nil))).WantRefusal(t, status, "body-incomplete", true)
		testkit.Check(conn.Close())
	}
	if s.wantRuns(0); len(s.records()) > 0 {
		t.Error("the key was claimed")
	}
}

func TestBodyThatOuterMiddlewareTouched(t *testing.T) {
	const form = "Content-Type: application/x-www-form-urlencoded"
	s := newService(t, idemhttp.Options{}, func(w http.ResponseWriter, r *http.Request) { say(w, r.FormValue("amount")) }).
		before(func(_ http.ResponseWriter, r *http.Request) { testkit.Check(r.ParseForm()) })
	first := s.send("POST", "/pay", "csrf=x&amount=1", theKey, form).WantFresh(t, 200).WantText(t, "1")
	s.send("POST", "/pay", "csrf=x&amount=1", theKey, form).WantReplayOf(t, first)
	s.send("POST", "/pay", "csrf=x&amount=2", theKey, form).WantRefusal(t, 422, "key-reused", false)

	s = newService(t, idemhttp.Options{}, created).before(func(_ http.ResponseWriter, r *http.Request) { testkit.Must(io.ReadAll(r.Body)) })
	s.post().WantRefusal(t, 400, "body-incomplete", false).WantText(t, "before the middleware")

	s = newService(t, idemhttp.Options{}, created).before(func(w http.ResponseWriter, r *http.Request) { r.Body = http.MaxBytesReader(w, r.Body, 3) })
	s.post().WantRefusal(t, 413, "body-too-large", false)

	s = newService(t, idemhttp.Options{}, hashesBody).before(func(_ http.ResponseWriter, r *http.Request) {
		r.Body = io.NopCloser(iotest.OneByteReader(strings.NewReader(strings.Repeat("unpacked", 2000))))
	})
	s.post().WantFresh(t, 200).WantText(t, "16000 16000")
}

func TestBufferBudgetsRefuseAndRecover(t *testing.T) {
	for name, test := range map[string]struct {
		buffers idemhttp.Buffers
		size    int
	}{
		"memory and disk": {idemhttp.Buffers{MaxMemoryBytes: 1 << 20, MaxSpoolBytes: 100 << 10}, 600 << 10},
		"disk":            {idemhttp.Buffers{MaxSpoolBytes: 3 << 20}, 2 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			var s *service
			body := strings.Repeat("x", test.size)
			s = newService(t, idemhttp.Options{Buffers: test.buffers}, func(_ http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/holding" {
					s.send("POST", "/pay", body, theKey).WantRefusal(t, 503, "overloaded", true).WantHeader(t, "Retry-After", "1")
					s.send("POST", "/pay", "small", withKeys("small")...).WantFresh(t, 200)
				}
			})
			s.send("POST", "/holding", body, withKeys("first")...).WantFresh(t, 200)
			s.send("POST", "/pay", body, theKey).WantFresh(t, 200)
			s.wantRuns(3)
			if !s.Logs.Has("refused as overloaded") {
				t.Error("the refusal was not logged")
			}
		})
	}
}

func TestBodyThatCannotFitIsRefusedUnread(t *testing.T) {
	s := newService(t, idemhttp.Options{Buffers: idemhttp.Buffers{MaxSpoolBytes: 3 << 20}}, created).before(func(_ http.ResponseWriter, r *http.Request) {
		r.ContentLength, r.Body = 4<<20, io.NopCloser(iotest.ErrReader(io.ErrNoProgress))
	})
	s.post().WantRefusal(t, 503, "overloaded", true)
}

func TestUnusableSpoolRunsNothing(t *testing.T) {
	dir := t.TempDir()
	s := newService(t, idemhttp.Options{Buffers: idemhttp.Buffers{SpoolDir: dir}}, created)
	testkit.Check(os.Remove(dir))
	s.send("POST", "/pay", strings.Repeat("x", 2<<20), theKey).WantRefusal(t, 503, "overloaded", true).WantText(t, "disk")
	s.wantRuns(0)
}

func sendsBody(size int, declared bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if w.Header().Set("Location", "/exports/7"); declared {
			w.Header().Set("Content-Length", strconv.Itoa(size))
		}
		w.WriteHeader(http.StatusCreated)
		testkit.Must(io.Copy(w, struct{ io.Reader }{strings.NewReader(pattern(size))}))
	}
}

func pattern(size int) string { return strings.Repeat("0123456", size/7+1)[:size] }

func TestLargeResponseIsSentWholeAndNotRunAgain(t *testing.T) {
	for _, size := range []int{4 << 20, 4<<20 + 1, 5 << 20} {
		for _, declared := range []bool{false, true} {
			s := newService(t, idemhttp.Options{}, sendsBody(size, declared)).listen()
			first := s.post().WantFresh(t, 201)
			if first.Body != pattern(size) {
				t.Fatalf("the first caller got %d of %d bytes", len(first.Body), size)
			}
			if retry := s.post().WantHeader(t, "Location", "/exports/7"); size == 4<<20 {
				retry.WantReplayOf(t, first)
			} else {
				retry.WantRefusal(t, 410, "result-not-stored", false).WantText(t, `"first_status":201,"location":"/exports/7"`)
			}
			s.wantRuns(1)
		}
	}
}

func TestEndOfALargeResponseWaitsForTheRecord(t *testing.T) {
	client := httptest.NewRecorder()
	s := newService(t, idemhttp.Options{MaxResponseBytes: 10}, sendsBody(100, true))
	seen := -1
	s.Link.Inject(func(string) testkit.Fault {
		seen = client.Body.Len()
		return testkit.None
	})
	if s.handler.ServeHTTP(client, s.request("POST", "/pay", "", theKey)); seen != 99 || client.Body.String() != pattern(100) {
		t.Fatalf("the client had %d bytes when the record was written, and then %q", seen, client.Body)
	}
}

func TestEventsArriveWhenFlushed(t *testing.T) {
	for _, headers := range [][]string{{theKey}, nil} {
		received := make(chan struct{})
		s := newService(t, idemhttp.Options{}, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
			for i := range 3 {
				fmt.Fprintf(w, "data: %d\n", i)
				flush(w)
				<-received
			}
		}).listen()
		response := testkit.Must(testkit.Client().Do(s.request("POST", "/pay", `{"amount":1}`, headers...)))
		events := bufio.NewReader(response.Body)
		for i := range 3 {
			if line, err := events.ReadString('\n'); line != fmt.Sprintf("data: %d\n", i) {
				t.Fatalf("got %q, %v", line, err)
			}
			received <- struct{}{}
		}
		if testkit.Read(response).WantFresh(t, 200); headers != nil {
			s.post().WantReplayOf(t, testkit.Answer{Status: 200, Body: "data: 0\ndata: 1\ndata: 2\n"})
		}
	}
}

func TestCutOffStreamIsNeitherStoredNorFinished(t *testing.T) {
	for name, test := range map[string]struct {
		policy idem.Policy
		then   func(*http.Request)
	}{
		"panic":   {then: func(*http.Request) { panic("boom") }},
		"timeout": {idem.Policy{Timeout: 500 * time.Millisecond}, func(r *http.Request) { <-r.Context().Done() }},
	} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, idemhttp.Options{Policy: test.policy}, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				say(w, "data: 1\n\n")
				flush(w)
				test.then(r)
			}).listen()
			if first := s.post(); first.Err == nil {
				t.Fatalf("the stream ended cleanly: %d %q", first.Status, first.Body)
			}
			s.wantFate(testkit.Answer{}, unknown, false)
		})
	}
}

func TestStreamSurvivesAClientThatLeavesOrStopsReading(t *testing.T) {
	for _, leaves := range []bool{true, false} {
		s := newService(t, idemhttp.Options{}, sendsBody(32<<20, true))
		if !leaves {
			s = newService(t, idemhttp.Options{Policy: idem.Policy{Timeout: 500 * time.Millisecond}}, sendsBody(32<<20, true))
		}
		response := testkit.Must(testkit.Client().Do(s.listen().request("POST", "/pay", `{"amount":1}`, theKey)))
		if leaves {
			testkit.Check(response.Body.Close())
		}
		testkit.Eventually(t, "the handler to finish", func() bool { return s.records()[0].State == idem.Done })
		s.post().WantRefusal(t, 410, "result-not-stored", false)
		testkit.Check(response.Body.Close())
	}
}

// stalled calls during when a response is being written, as if its client were slow.
type stalled struct {
	*httptest.ResponseRecorder
	during func()
}

func (w stalled) Write(part []byte) (int, error) {
	w.during()
	return w.ResponseRecorder.Write(part)
}

func TestSlowClientHoldsItsResponseWithinTheBudgetAndNotItsRequest(t *testing.T) {
	options, body := idemhttp.Options{Buffers: idemhttp.Buffers{MaxMemoryBytes: 1 << 20}}, strings.Repeat("x", 600<<10)
	s := newService(t, options, created)
	for _, key := range []string{"during the first", "during a replay"} {
		during := func() { s.send("POST", "/pay", body, withKeys(key)...).WantFresh(t, 201) }
		s.handler.ServeHTTP(stalled{httptest.NewRecorder(), during}, s.request("POST", "/pay", body, theKey))
	}
	s.wantRuns(3)

	// The disk has no room for a replay, so the second must share the memory of the first.
	options.Buffers.MaxSpoolBytes = 1
	s = newService(t, options, sendsBody(600<<10, true))
	first := s.post()
	s.send("POST", "/pay", "", withKeys("other")...).WantFresh(t, 201)
	during := sync.OnceFunc(func() { s.post().WantReplayOf(t, first) })
	s.handler.ServeHTTP(stalled{httptest.NewRecorder(), during}, s.request("POST", "/pay", `{"amount":1}`, theKey))
	s.send("POST", "/pay", "", withKeys("other")...).WantReplayOf(t, first)
}
