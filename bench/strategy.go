//go:build unix

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/keygen"
)

// message is a request that was made, and signed, before the clock started.
type message struct {
	header http.Header
	body   []byte
}

// strategy is one way to guard a route, with the requests that it takes.
type strategy struct {
	name    string
	options idemhttp.Options
	// compose makes a request of about this size. It gets the guard, for a token.
	compose func(guard *idemhttp.Guard, id string, size int) message
	// check is the signature check by itself, written plainly on the standard library.
	check func(message) bool
	// informs is for the rows that have no bound.
	informs bool
}

func withType(contentType string, body []byte, headers ...string) message {
	m := message{http.Header{"Content-Type": {contentType}}, body}
	for i := 0; i < len(headers); i += 2 {
		m.header.Set(headers[i], headers[i+1])
	}
	return m
}

var largeRequest = sync.OnceValue(func() []byte { return largeJSON(1 << 20) })

func jsonWith(id string, size int) []byte {
	body := bytes.Clone(standardRequest)
	if size > len(body) {
		body = bytes.Clone(largeRequest())
	}
	copy(body[keyAt:], id)
	return body
}

func asJSON(body []byte, headers ...string) message {
	return withType("application/json", body, headers...)
}

// filler makes up a body's size with fields that differ: 30 of them if it is large, as a notice has.
func filler(format string, room int) (text []byte) {
	count := min(max(room/40, 1), 30)
	for n := range count {
		text = fmt.Appendf(text, format, n, bytes.Repeat([]byte("x"), max(room/count-len(fmt.Sprintf(format, n, "")), 1)))
	}
	return text
}

const formType = "application/x-www-form-urlencoded"

func issue(guard *idemhttp.Guard) string {
	return must(guard.IssueToken(httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/", nil))).Value
}

func plainStrategies() []strategy {
	token, tokenCheck := idemhttp.Options{Strategy: idemhttp.StrategyToken}, func(message) bool { return len(hmacOf(make([]byte, 28))) > 0 }
	return []strategy{
		{name: "token", options: token, check: tokenCheck, compose: func(guard *idemhttp.Guard, id string, size int) message {
			return asJSON(jsonWith(id, size), idemhttp.TokenHeader, issue(guard))
		}},
		{name: "token-form", options: token, check: tokenCheck, compose: func(guard *idemhttp.Guard, _ string, size int) message {
			return withType(formType, append(filler("field%02d=%s&", size-77), idemhttp.TokenField+"="+issue(guard)...))
		}},
		{name: "digest", options: idemhttp.Options{Strategy: idemhttp.StrategyDigest, ScopeFrom: []string{"header:X-User"}, Ignore: []string{"json:description"}},
			compose: func(_ *idemhttp.Guard, id string, size int) message { return asJSON(jsonWith(id, size), "X-User", "7") }},
		{name: "resource", options: idemhttp.Options{Strategy: idemhttp.StrategyResource, ID: []string{"json:id"}},
			compose: func(_ *idemhttp.Guard, id string, size int) message { return asJSON(jsonWith(id, size)) }},
		{name: "resource-xml", informs: true, options: idemhttp.Options{Strategy: idemhttp.StrategyResource, ID: []string{"xml:transaction_id"}}, compose: composeWeChatV2},
	}
}

// strategyRows bound each strategy by 1.5 times what a key costs for the same requests, plus the signature check.
func strategyRows() (rows []row) {
	for _, s := range append(plainStrategies(), senderStrategies()...) {
		for _, size := range []struct {
			name         string
			bytes, count int
		}{{"300B", 300, 20_000}, {"1MiB", 1 << 20, 30}} {
			if s.options.Webhook.PublicKeys != nil {
				size.count = min(size.count, 500) // signing is slow
			}
			r := row{name: "strategy/" + s.name + "/" + size.name, unit: "ns/op", lowerWins: true, rounds: 5, target: 1}
			if s.informs {
				r.target = 0
			}
			r.idem = func() float64 {
				cost, _ := s.cost(s.options, size.bytes, size.count)
				return cost
			}
			r.peer = func() float64 {
				cost, messages := s.cost(idemhttp.Options{}, size.bytes, size.count)
				if s.check == nil {
					return 1.5 * cost
				}
				return 1.5*cost + timeEach(messages, s.check)
			}
			rows = append(rows, r)
		}
	}
	return rows
}

// cost is the time that a guard adds to a first request, with one caller on the memory store.
func (s *strategy) cost(options idemhttp.Options, size, count int) (float64, []message) {
	store := openStore("memory:")
	engine := must(idem.New(store, idem.Options{}))
	defer func() { check(errors.Join(engine.Shutdown(context.Background()), store.Close())) }()
	guard, messages := must(idemhttp.New(engine, options)), make([]message, count)
	for i := range messages {
		id := keygen.UUID()
		messages[i] = s.compose(guard, id, size)
		messages[i].header.Set(keyHeader, id)
	}
	runs, success := 0, acknowledgement(s.name)
	bare := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		runs++
		must(io.Copy(io.Discard, r.Body))
		w.WriteHeader(http.StatusOK)
		must(w.Write(success))
	})
	guarded := through(guard.Wrap(bare))
	cost := timeEach(messages, guarded) - timeEach(messages, through(bare))
	guarded(messages[0])
	if runs != 2*count {
		panic(fmt.Sprintf("%s: the work ran %d times, and should have run %d times", s.name, runs, 2*count))
	}
	return cost, messages
}

func through(handler http.Handler) func(message) bool {
	var body bytes.Reader
	w := &directWriter{header: http.Header{}}
	r := httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/in", io.NopCloser(&body))
	return func(m message) bool {
		clear(w.header)
		body.Reset(m.body)
		r.Header, r.ContentLength, w.body = m.header, int64(len(m.body)), w.body[:0]
		handler.ServeHTTP(w, r)
		return w.status == http.StatusOK
	}
}

func timeEach(messages []message, handle func(message) bool) float64 {
	runtime.GC()
	start := time.Now()
	for _, m := range messages {
		if !handle(m) {
			panic(fmt.Sprintf("this was refused: %v %.300s", m.header, m.body))
		}
	}
	return float64(time.Since(start)) / float64(len(messages))
}
