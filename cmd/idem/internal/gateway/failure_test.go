package gateway_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

func TestUnreachableUpstreamFreesTheKey(t *testing.T) {
	r := newRig(t, created)
	address := r.upstream.Listener.Addr().String()
	testkit.Check(r.upstream.Listener.Close())
	r.serve("http://"+address, "")
	for _, got := range []testkit.Answer{r.post(), r.post(), r.send("POST", "/pay?token=secret", ""), r.send("GET", "/", "")} {
		got.WantRefusal(t, 502, "upstream-unavailable", true)
	}
	if !r.logs.Has("connection refused") || r.logs.Has("secret") {
		t.Errorf("the log is:\n%s", &r.logs)
	}
	r.upstream.Listener = testkit.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", address))
	r.upstream.Start()
	r.post().WantFresh(t, 201)
}

func TestLostOrBrokenReplyIsUnknown(t *testing.T) {
	for name, reply := range map[string]string{
		"nothing":      "",
		"half a head":  "HTTP/1.1 201 Cre",
		"not HTTP":     "hello\r\n\r\n",
		"short body":   "HTTP/1.1 201 Created\r\nContent-Length: 9\r\n\r\nhalf",
		"open chunks":  "HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
		"an upgrade":   "HTTP/1.1 101 Switching Protocols\r\n\r\n",
		"endless head": "HTTP/1.1 200 OK\r\n" + strings.Repeat("X-Filler: filler\r\n", 70_000) + "\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, "", answersRaw(reply))
			r.post().WantRefusal(t, 502, "outcome-unknown", false)
			r.post().WantRefusal(t, 500, "outcome-unknown", false)
			r.wantRuns(1)
		})
	}
}

// net/http's transport sends such a request again when a reused connection dies.
func TestDyingConnectionNeverCausesASecondSend(t *testing.T) {
	for _, settings := range []string{"", "strategy: off", "key_header: X-Idempotency-Key"} {
		for _, body := range []string{"", "{}"} {
			r := start(t, settings, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/pay" {
					answersRaw("")(w, r)
				}
			})
			r.send("POST", "/warm", "", "Idempotency-Key: warm").WantFresh(t, 200)
			r.send("POST", "/pay", body, theKey).WantRefusal(t, 502, "outcome-unknown", false)
			r.seen().WantHeader(t, "Idempotency-Key", "k")
			r.wantRuns(2)
		}
	}
}

func TestUpstreamThatClosesIdleConnectionsCausesNoUnknown(t *testing.T) {
	r, idle := newRig(t, created), make(chan net.Conn, 1)
	r.upstream.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateIdle {
			idle <- conn
		}
	}
	r.upstream.Start()
	r.serve(r.upstream.URL, "")
	for i := range 50 {
		r.send("POST", "/pay", "{}", "Idempotency-Key: "+strconv.Itoa(i)).WantFresh(t, 201)
		_ = (<-idle).Close() // the gateway may have been quicker
	}
	r.wantRuns(50)
}

func TestSlowUpstreamTimesOutAsUnknownAndRerunNamesTheAttempt(t *testing.T) {
	slowAtFirst := func(w http.ResponseWriter, r *http.Request) {
		testkit.Must(io.ReadAll(r.Body))
		if r.Header.Get("Idem-Attempt") == "1" {
			<-r.Context().Done()
		}
		created(w, r)
	}
	r := start(t, "timeout: 500ms", slowAtFirst)
	r.post().WantRefusal(t, 504, "outcome-unknown", false)
	r.post().WantRefusal(t, 500, "outcome-unknown", false)
	r.wantRuns(1)

	r = start(t, "timeout: 500ms\non_failure: rerun", slowAtFirst)
	r.post().WantRefusal(t, 504, "outcome-unknown", true)
	testkit.Eventually(t, "the takeover", func() bool { return r.post().Status == 201 })
	r.seen().WantHeader(t, "Idem-Attempt", "2")
}

func TestClientThatHangsUpDoesNotCancelTheUpstream(t *testing.T) {
	ctx, hangUp := context.WithCancel(t.Context())
	gone := make(chan struct{})
	r := start(t, "wait: 1m", func(w http.ResponseWriter, _ *http.Request) {
		hangUp()
		<-gone
		say(w, "charged")
	})
	if first := testkit.Send(testkit.Client(), testkit.NewRequest(ctx, "POST", r.url+"/pay", `{"amount":1}`, theKey)); first.Err == nil {
		t.Fatal("the client did not hang up")
	}
	r.send("POST", "/other", "", theKey).WantRefusal(t, 422, "key-reused", false) // a round trip later, the gateway has seen it
	close(gone)
	r.post().WantReplayOf(t, testkit.Answer{Status: 200, Body: "charged"})
	r.wantRuns(1)
}

func TestStopLetsRequestsFinishAndEndsSubscriptions(t *testing.T) {
	arrived, finish := make(chan struct{}), make(chan struct{})
	r := start(t, "", func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.Header().Set("Content-Type", "text/event-stream")
			flush(w)
			<-r.Context().Done()
			return
		}
		arrived <- struct{}{}
		<-finish
		created(w, r)
	})
	subscription := testkit.Must(testkit.Client().Do(testkit.NewRequest(t.Context(), "GET", r.url, "")))
	defer subscription.Body.Close()
	answers, stopped := make(chan testkit.Answer), make(chan error)
	for _, header := range []string{theKey, "X-Other: 1"} {
		go func() { answers <- r.send("POST", "/pay", "{}", header) }()
		<-arrived
	}
	go func() { stopped <- r.stop() }()
	testkit.Eventually(t, "the listener to close", func() bool { return r.send("GET", "/_idem/healthz", "").Err != nil })
	close(finish)
	(<-answers).WantFresh(t, 201)
	(<-answers).WantFresh(t, 201)
	if err := <-stopped; err != nil || r.logs.Has("shutdown timeout") {
		t.Fatalf("Stop = %v, with the log:\n%s", err, &r.logs)
	}
}

func TestStopThatRunsOutOfTimeFailsAndNamesTheKey(t *testing.T) {
	arrived := make(chan struct{})
	r := start(t, "shutdown_timeout: 1ms", func(_ http.ResponseWriter, r *http.Request) {
		testkit.Must(io.ReadAll(r.Body))
		close(arrived)
		<-r.Context().Done()
	})
	go r.post()
	<-arrived
	if err := r.stop(); err == nil || !r.logs.Has("key=k") {
		t.Fatalf("Stop = %v, with the log:\n%s", err, &r.logs)
	}
}
