// Package guardtest is the suite of tests that an adapter of [idemhttp.Guard] must pass. The adapters for Gin, Echo
// and Fiber pass it. To test an adapter for another framework, call [Run] with a [Framework] that serves an [App] through it.
package guardtest

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/store/memstore"
)

// Call is a request as a handler has it, in the framework's own ways.
type Call interface {
	Context() context.Context
	Body() []byte
	AddHeader(name, value string)
	// Send writes a body, or with an empty one sets the status alone.
	Send(status int, body string)
	// NotFound leaves an error, which the application's error handler answers with 404 and a random body.
	NotFound()
	// Stream flushes each part. An error from write cuts the response off.
	Stream(contentType string, write func(send func(part string)) error)
}

// App is a service with the framework's usual recovery, logging and compression. In front of the guard, it gives
// each response a new X-Request-Id, and puts the X-User header into the framework's context.
type App struct {
	Guard *idemhttp.Guard
	// Handle serves every method at /items/{id}. POST /tokens issues tokens.
	Handle func(Call)
	// CompressInside puts compression after the guard.
	CompressInside bool
}

// Framework is what is tested.
type Framework struct {
	// Serve listens on loopback until the test ends.
	Serve func(t *testing.T, app App) (url string)
	// User reads the user from the framework's context.
	User func(*http.Request) string
	// Repeats says that it can call its handlers again.
	Repeats bool
	// CompressionHidesErrors says that its compression ends a failed stream cleanly, which a guard in front of it cannot see.
	CompressionHidesErrors bool
}

// Run checks a framework, with compression on either side of the guard.
func Run(t *testing.T, framework Framework) {
	t.Helper()
	for name, test := range map[string]func(*suite){
		"a replay has the handler's part of the response":   replay,
		"a replay is readable whatever the client accepts":  compression,
		"an empty response is replayed":                     emptyResponses,
		"an error that the application renders is replayed": renderedError,
		"some responses free the key":                       release,
		"a panic is never run again":                        panics,
		"a handler that times out is never run again":       timeout,
		"a client that hangs up cancels nothing":            hangUp,
		"concurrent duplicates run once":                    duplicates,
		"keys on one connection keep their own answers":     reusedBuffers,
		"other requests and callers are refused":            mismatches,
		"headers and cookies say who the caller is":         callers,
		"a token's cookies are for one browser":             tokenCookies,
		"requests that mean the same match":                 meaning,
		"a large request reaches the handler whole":         largeRequest,
		"a large response is sent and not run again":        largeResponse,
		"bodies that do not fit in memory go to disk":       bodiesOnDisk,
		"a streamed body is stored":                         streamed,
		"events flow at once, and are replayed":             events,
		"a cut-off body is not finished or stored":          cutOff,
		"refusals can be rendered by the application":       ownRefusals,
		"the scope comes from the framework's context":      scope,
		"a transaction commits with the response":           transaction,
		"a refusal that invites a retry is not stored":      invitedRetry,
		"AfterTransaction waits, also without a key":        unlockAfterCommit,
		"observers are told each outcome, by route":         observed,
		"token":    token,
		"digest":   digest,
		"resource": resource,
		"webhook":  webhook,
		"lock":     locks,
	} {
		for place, inside := range map[string]bool{"compressed outside": false, "compressed inside": true} {
			t.Run(name+"/"+place, func(t *testing.T) {
				t.Parallel()
				test(&suite{T: t, framework: framework, inside: inside, store: testkit.MemoryStore(t), client: testkit.Client()})
			})
		}
	}
}

type suite struct {
	*testing.T
	framework Framework
	inside    bool
	store     *memstore.Store
	client    *http.Client
	url       string
	runs      atomic.Int32
}

func (s *suite) start(options idemhttp.Options, handle func(Call)) {
	s.startOn(testkit.NewInstance(s, s.store, idem.Options{}).Engine, options, handle)
}

func (s *suite) startOn(engine *idem.Engine, options idemhttp.Options, handle func(Call)) {
	guard := testkit.Must(idemhttp.New(engine, options))
	s.url = s.framework.Serve(s.T, App{Guard: guard, CompressInside: s.inside, Handle: func(c Call) {
		s.runs.Add(1)
		handle(c)
	}})
}

const theKey = "Idempotency-Key: k"

func (s *suite) request(method, path, body string, headers ...string) *http.Request {
	r := testkit.NewRequest(s.Context(), method, s.url+path, body, headers...)
	if r.Header["Accept-Encoding"] == nil {
		r.Header.Set("Accept-Encoding", "gzip")
	}
	return r
}

// do unpacks the body, as a client would.
func (s *suite) do(r *http.Request) testkit.Answer {
	answer := testkit.Send(s.client, r)
	if answer.Header.Get("Content-Encoding") == "gzip" && answer.Body != "" && answer.Err == nil {
		var plain []byte
		reader, err := gzip.NewReader(bytes.NewReader([]byte(answer.Body)))
		if err == nil {
			plain, err = io.ReadAll(reader)
		}
		answer.Body, answer.Err = string(plain), err
	}
	return answer
}

func (s *suite) send(method, path, body string, headers ...string) testkit.Answer {
	return s.do(s.request(method, path, body, headers...))
}

func (s *suite) post(headers ...string) testkit.Answer {
	return s.send("POST", "/items/7", `{"amount":1}`, append(headers, theKey)...)
}

func (s *suite) wantRuns(want int32) {
	s.Helper()
	if got := s.runs.Load(); got != want {
		s.Fatalf("the handler ran %d times, want %d", got, want)
	}
}

// novel is long enough for every framework to compress.
func novel() string { return string(bytes.Repeat([]byte(rand.Text()), 100)) }

func created(c Call) {
	c.AddHeader("Content-Type", "text/plain")
	c.Send(http.StatusCreated, novel())
}
