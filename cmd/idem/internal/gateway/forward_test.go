package gateway_test

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

func TestPathAndQueryAreForwardedAsTheyCame(t *testing.T) {
	bothWays(t, func(t *testing.T, key func() string) {
		for _, base := range []string{"", "/v1%20x"} {
			r := newRig(t, created)
			r.upstream.Start()
			r.serve(r.upstream.URL+base+"/", "routes:\n- match: POST /a/\n- match: PUT /b")
			for _, target := range []string{"/", "/a", "/b", "//a//b", "/a/../b/./", "/a%2Fb%2fc%41", "/é{x}|\"", "/a?", "/a?z=1;y=%zz&a=+%20&&", "/a;v=1"} {
				r.raw("POST "+target+" HTTP/1.1\r\nHost: api.example\r\n"+key()+"\r\n\r\n").WantFresh(t, 201)
				if got := r.last.Load(); got.RequestURI != base+target || got.Host != "api.example" {
					t.Errorf("%s arrived as %s for %s", target, got.RequestURI, got.Host)
				}
			}
		}
	})
}

func TestHeadersBothWays(t *testing.T) {
	bothWays(t, func(t *testing.T, key func() string) {
		r := start(t, "", answersRaw("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nConnection: X-Hop\r\nX-Hop: 1\r\n"+
			"Idempotency-Release: false\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Type: text/x\r\nTrailer: X-Sum\r\n"+
			"Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-Sum: 42\r\n\r\n"))
		got := r.send("POST", "/pay", "{}", key(), "Authorization: Bearer t", "X-Two: 1", "X-Two: 2", "User-Agent:", "Te: trailers",
			"Connection: X-Private, Upgrade", "X-Private: 1", "Upgrade: h2c", "Proxy-Authorization: p", "Idem-Attempt: 9", "Idem_attempt: 9")
		got.WantFresh(t, 200).WantText(t, "ok").WantHeader(t, "Set-Cookie", "a=1", "b=2").WantHeader(t, "X-Hop").WantHeader(t, "Idempotency-Release")
		if got.Trailer.Get("X-Sum") != "42" {
			t.Errorf("the trailers are %v", got.Trailer)
		}
		seen := r.seen().WantHeader(t, "Authorization", "Bearer t").WantHeader(t, "X-Two", "1", "2").WantHeader(t, "Te", "trailers")
		for _, name := range []string{"User-Agent", "Accept-Encoding", "X-Private", "Upgrade", "Proxy-Authorization", "Idem_attempt"} {
			seen.WantHeader(t, name)
		}
		if seen.Header.Get("Idempotency-Key") != "" {
			seen.WantHeader(t, "Idem-Attempt", "1")
		} else {
			seen.WantHeader(t, "Idem-Attempt")
		}
	})
}

func TestUntypedResponseIsNotGivenAType(t *testing.T) {
	bothWays(t, func(t *testing.T, key func() string) {
		r, header := start(t, "", answersRaw("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 6\r\n\r\n<html>")), key()
		for range 2 {
			r.send("POST", "/pay", "", header).WantText(t, "<html>").WantHeader(t, "Content-Type")
		}
	})
}

func TestForwardedHeadersAreBelievedOnlyFromTrustedProxies(t *testing.T) {
	claims := []string{
		"Host: api.example", "X-Forwarded-For: 203.0.113.7", "X-Forwarded-Proto: https", "X-Forwarded-Host: shop.example",
		"X-Forwarded-Port: 443", "Forwarded: for=x", "X_forwarded_for: 1",
	}
	bothWays(t, func(t *testing.T, key func() string) {
		for _, settings := range []string{"", "trusted_proxies: 192.0.2.0/24"} {
			r := start(t, settings, created)
			r.send("POST", "/pay", "", append(claims, key())...)
			r.seen().WantHeader(t, "X-Forwarded-For", "127.0.0.1").WantHeader(t, "X-Forwarded-Proto", "http").WantHeader(t, "X-Forwarded-Host", "api.example").
				WantHeader(t, "X-Forwarded-Port").WantHeader(t, "Forwarded").WantHeader(t, "X_forwarded_for")
		}
		r := start(t, "trusted_proxies: [127.0.0.1]\npreserve_host: false", created)
		r.send("POST", "/pay", "", append(claims, key())...)
		r.seen().WantHeader(t, "X-Forwarded-For", "203.0.113.7, 127.0.0.1").WantHeader(t, "X-Forwarded-Proto", "https").
			WantHeader(t, "X-Forwarded-Host", "shop.example").WantHeader(t, "X-Forwarded-Port", "443").WantHeader(t, "Forwarded", "for=x").WantHeader(t, "X_forwarded_for")
		if host := r.last.Load().Host; "http://"+host != r.upstream.URL {
			t.Errorf("the host is %s", host)
		}
	})
}

func TestBodiesOfAnySizeGoBothWays(t *testing.T) {
	bothWays(t, func(t *testing.T, key func() string) {
		r := start(t, "", func(w http.ResponseWriter, r *http.Request) {
			testkit.Check(http.NewResponseController(w).EnableFullDuplex())
			testkit.Must(io.Copy(w, r.Body))
		})
		for _, size := range []int{0, 1, 32 << 10, 32<<10 + 1, 12 << 20} {
			body := strings.Repeat("0123456", size)[:size]
			got := r.send("POST", "/echo", body, key()).WantFresh(t, 200)
			if sha256.Sum256([]byte(got.Body)) != sha256.Sum256([]byte(body)) {
				t.Errorf("%d bytes came back as %d", size, len(got.Body))
			}
		}
	})
}

func TestRequestTrailersAndExpectArrive(t *testing.T) {
	r := start(t, "", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%s %s", testkit.Must(io.ReadAll(r.Body)), r.Trailer.Get("X-Sum"))
	})
	request := testkit.NewRequest(t.Context(), "POST", r.url, "body", theKey, "Expect: 100-continue")
	request.ContentLength, request.Trailer = -1, http.Header{"X-Sum": {"42"}}
	testkit.Send(testkit.Client(), request).WantFresh(t, 200).WantText(t, "body 42")
}

func TestEarlyAnswerToALargeRequestIsKept(t *testing.T) {
	r := start(t, "", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "too much", http.StatusRequestEntityTooLarge)
	})
	body := strings.Repeat("x", 20<<20)
	first := r.send("POST", "/pay", body, theKey).WantFresh(t, 413)
	r.send("POST", "/pay", body, theKey).WantReplayOf(t, first)
	r.send("POST", "/pay", "", "Idempotency-Key: next").WantFresh(t, 413)
}

func TestEventsArriveWhenFlushed(t *testing.T) {
	bothWays(t, func(t *testing.T, key func() string) {
		received := make(chan struct{})
		r := start(t, "", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			for i := range 3 {
				flush(w)
				<-received
				fmt.Fprintf(w, "data: %d\n", i)
			}
		})
		response := testkit.Must(testkit.Client().Do(testkit.NewRequest(t.Context(), "POST", r.url, "{}", key())))
		events := bufio.NewReader(response.Body)
		for i := range 3 {
			received <- struct{}{}
			if line, err := events.ReadString('\n'); line != fmt.Sprintf("data: %d\n", i) {
				t.Fatalf("got %q, %v", line, err)
			}
		}
		testkit.Read(response).WantFresh(t, 200)
	})
}

func TestRequestWithoutAKeyStreamsBothWays(t *testing.T) {
	r := start(t, "timeout: 1ms\nmax_request_size: 1", func(w http.ResponseWriter, r *http.Request) {
		testkit.Check(http.NewResponseController(w).EnableFullDuplex())
		for lines := bufio.NewScanner(r.Body); lines.Scan(); flush(w) {
			say(w, strings.ToUpper(lines.Text())+"\n")
		}
	})
	conn, reader := r.dial("POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n4\r\none\n\r\n")
	response := testkit.Must(http.ReadResponse(reader, nil))
	if line, err := bufio.NewReader(response.Body).ReadString('\n'); line != "ONE\n" {
		t.Fatalf("got %q, %v", line, err)
	}
	say(conn, "4\r\ntwo\n\r\n0\r\n\r\n")
	testkit.Read(response).WantFresh(t, 200).WantText(t, "TWO")
}

func TestWebSocketPassesThrough(t *testing.T) {
	r := start(t, "required: true\ncors_origins: '*'", func(w http.ResponseWriter, r *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		testkit.Check(err)
		defer conn.Close()
		say(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+r.Header.Get("Upgrade")+"\r\n\r\n")
		_, _ = io.Copy(conn, buffered.Reader)
	})
	for method, header := range map[string]string{"GET": theKey, "POST": "X-Other: 1"} {
		conn, reader := r.dial(method + " /ws HTTP/1.1\r\nHost: h\r\nOrigin: http://h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" + header + "\r\n\r\n")
		testkit.Read(testkit.Must(http.ReadResponse(reader, nil))).WantFresh(t, 101)
		for _, frame := range []string{"\x81\x02hi\n", "\x81\x03bye\n"} {
			say(conn, frame)
			if echo, err := reader.ReadString('\n'); echo != frame {
				t.Fatalf("got %q, %v", echo, err)
			}
		}
	}
}

func TestClientCannotHideWhoItIsFromTheUpstream(t *testing.T) {
	r := start(t, "scope: header:X-Account", created)
	r.post("X-Account: 1", "Authorization: a", "Connection: x-account, authorization, idempotency-key").WantFresh(t, 201)
	r.seen().WantHeader(t, "X-Account", "1").WantHeader(t, "Authorization", "a").WantHeader(t, "Idempotency-Key", "k")
}

func TestConnectionCannotHideAHeaderThatTheRecordDependsOn(t *testing.T) {
	const settings = "labels: [header:X-Order]\nroutes: [{match: POST /hook, strategy: webhook, sender: github, verify: upstream}]"
	r := start(t, settings, created)
	for _, name := range []string{
		"X-Tenant-Id", "X-Shopify-Access-Token", "X_tenant_id", "Cookie", "X-Dry-Run", "If-Match",
		"Content-Type", "Content-Encoding", "Idempotent-Token", "X-Order", "X-Github-Delivery",
	} {
		r.send("POST", "/pay", "{}", "Idempotency-Key: "+name, name+": v", "X-Private: 1", "Proxy-Authorization: p",
			"Connection: x-private, proxy-authorization, "+strings.ToLower(name)).WantFresh(t, 201)
		r.seen().WantHeader(t, name, "v").WantHeader(t, "X-Private").WantHeader(t, "Proxy-Authorization").WantHeader(t, "Connection")
	}
}

func TestMalformedResponseStaysOutOfTheLog(t *testing.T) {
	bothWays(t, func(t *testing.T, key func() string) {
		r := start(t, "", answersRaw("HTTP/1.1 200 OK\r\nSet-Cookie: sid=secret\x01\r\n\r\n"))
		r.send("POST", "/pay", "", key()).WantRefusal(t, 502, "outcome-unknown", false)
		if r.logs.Has("secret") || !r.logs.Has("malformed") {
			t.Errorf("the log is:\n%s", &r.logs)
		}
	})
}
