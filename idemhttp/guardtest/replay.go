package guardtest

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

func replay(s *suite) {
	s.start(idemhttp.Options{}, func(c Call) {
		for _, line := range []string{"Location: /orders/7", "Link: <a>", "Link: <b>", "Set-Cookie: session=1"} {
			name, value, _ := strings.Cut(line, ": ")
			c.AddHeader(name, value)
		}
		created(c)
	})
	first := s.post().WantFresh(s, 201).WantHeader(s, "Set-Cookie", "session=1")
	again := s.post().WantReplayOf(s, first).WantHeader(s, "Location", "/orders/7").WantHeader(s, "Link", "<a>", "<b>").
		WantHeader(s, "Set-Cookie").WantHeader(s, "Content-Type", "text/plain")
	if ids := again.Header["X-Request-Id"]; len(ids) != 1 || ids[0] == first.Header.Get("X-Request-Id") {
		s.Errorf("the replay has the request ids %q", ids)
	}
	s.send("GET", "/items/7", "", theKey).WantFresh(s, 201)
	s.send("POST", "/items/7", "").WantFresh(s, 201)
	s.wantRuns(3)
}

func compression(s *suite) {
	s.start(idemhttp.Options{}, created)
	for i, first := range []string{"gzip", "identity"} {
		ask := func(accepted string) testkit.Answer {
			return s.send("POST", "/items/7", "{}", fmt.Sprint("Idempotency-Key: ", i), "Accept-Encoding: "+accepted)
		}
		fresh := ask(first).WantFresh(s, 201)
		if compressed := fresh.Header.Get("Content-Encoding") == "gzip"; compressed != (first == "gzip") {
			s.Errorf("a client that accepts %s got %v", first, fresh.Header)
		}
		ask("gzip").WantReplayOf(s, fresh)
		ask("identity").WantReplayOf(s, fresh).WantHeader(s, "Content-Encoding")
	}
}

func emptyResponses(s *suite) {
	s.start(idemhttp.Options{}, func(c Call) {
		if status, _ := strconv.Atoi(string(c.Body())); status != http.StatusOK {
			c.Send(status, "")
		}
	})
	for _, status := range []int{200, 202, 204} {
		text := strconv.Itoa(status)
		first := s.send("PUT", "/items/7", text, "Idempotency-Key: "+text).WantFresh(s, status)
		s.send("PUT", "/items/7", text, "Idempotency-Key: "+text).WantReplayOf(s, first)
	}
	s.wantRuns(3)
}

func renderedError(s *suite) {
	s.start(idemhttp.Options{}, Call.NotFound)
	first := s.post().WantFresh(s, 404)
	s.post().WantReplayOf(s, first).WantHeader(s, "X-Should-Retry", "false")
	if len(first.Body) != 26 {
		s.Errorf("the error was rendered as %q", first.Body)
	}
	s.wantRuns(1)
}

func release(s *suite) {
	s.start(idemhttp.Options{}, func(c Call) {
		switch s.runs.Load() {
		case 1:
			c.Send(http.StatusTooManyRequests, "later")
			return
		case 2, 3:
			c.AddHeader("Idempotency-Release", "true")
		case 4:
			idem.MarkRetryable(c.Context())
		}
		c.Send(http.StatusInternalServerError, novel())
	})
	s.post().WantFresh(s, 429)
	s.post().WantFresh(s, 500).WantHeader(s, "Idempotency-Release")
	s.send("POST", "/items/7", "").WantFresh(s, 500).WantHeader(s, "Idempotency-Release")
	s.post().WantFresh(s, 500)
	stored := s.post().WantFresh(s, 500)
	s.post().WantReplayOf(s, stored)
	s.wantRuns(5)
}

func panics(s *suite) {
	s.start(idemhttp.Options{}, func(c Call) {
		c.AddHeader("Location", "/orders/7")
		created(c)
		panic("boom")
	})
	if first := s.post().WantRefusal(s, 502, "outcome-unknown", false).WantHeader(s, "Location"); first.Header.Get("X-Request-Id") == "" {
		s.Error("the refusal lacks the headers from further out")
	}
	s.post().WantRefusal(s, 500, "outcome-unknown", false)
	s.wantRuns(1)
}

func timeout(s *suite) {
	s.start(idemhttp.Options{Policy: idem.Policy{Timeout: 300 * time.Millisecond}}, func(c Call) {
		<-c.Context().Done()
		if len(c.Body()) > 0 {
			c.Send(http.StatusInternalServerError, "cancelled")
		}
	})
	for _, body := range []string{"", "answer"} {
		s.send("POST", "/items/7", body, theKey+body).WantRefusal(s, 504, "outcome-unknown", false)
		s.send("POST", "/items/7", body, theKey+body).WantRefusal(s, 500, "outcome-unknown", false)
	}
	s.wantRuns(2)
}

func hangUp(s *suite) {
	ctx, leave := context.WithCancel(s.Context())
	left := make(chan struct{})
	s.start(idemhttp.Options{Policy: idem.Policy{Wait: time.Minute}}, func(c Call) {
		leave()
		<-left
		c.Send(http.StatusCreated, fmt.Sprint(c.Context().Err(), idem.Attempt(c.Context())))
	})
	s.do(s.request("POST", "/items/7", `{"amount":1}`, theKey).WithContext(ctx))
	close(left)
	s.post().WantReplayOf(s, testkit.Answer{Status: 201, Body: "<nil> 1"})
}

func duplicates(s *suite) {
	s.start(idemhttp.Options{Policy: idem.Policy{Wait: time.Minute}}, created)
	answers := make([]testkit.Answer, 20)
	var clients sync.WaitGroup
	for i := range answers {
		clients.Go(func() { answers[i] = s.post() })
	}
	clients.Wait()
	for _, answer := range answers {
		s.post().WantReplayOf(s, answer)
	}
	s.wantRuns(1)
}

func reusedBuffers(s *suite) {
	s.start(idemhttp.Options{ScopeFrom: []string{"header:X-Account"}, Labels: []string{"path:id"}}, func(c Call) {
		n := string(c.Body())
		c.AddHeader("Location", "/orders/"+n)
		c.Send(http.StatusCreated, "order "+n)
	})
	transport := &http.Transport{MaxConnsPerHost: 1, DisableCompression: true}
	defer transport.CloseIdleConnections()
	s.client = &http.Client{Transport: transport}
	for _, replayed := range []bool{false, true} {
		for i := 1000; i < 2000; i++ {
			n := strconv.Itoa(i)
			answer := s.send("POST", "/items/"+n, n, "Idempotency-Key: "+n, "X-Account: "+n, "Accept-Encoding: identity").WantHeader(s, "Location", "/orders/"+n)
			if answer.Body != "order "+n || answer.Replayed() != replayed {
				s.Fatalf("key %s got %+v", n, answer)
			}
		}
	}
	s.wantRuns(1000)
	for _, record := range testkit.Must(s.store.List(s.Context(), idem.Query{Limit: 1000})).Records {
		if info := testkit.Must(record.Info()); info.Path != "/items/"+info.Key || info.Scope != info.Key || info.Labels[0].Value != info.Key {
			s.Fatalf("a record has %+v", info)
		}
	}
}
