package idemhttp

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/httpsyntax"
)

var errHandlerDone = errors.New("idemhttp: write after the handler returned")

// recorder holds a response back until it is stored. An event stream, or a body
// too large to store, flows on at once and only its end is held back.
//
// A client that has gone is hidden from the handler, whose work must finish.
type recorder struct {
	w http.ResponseWriter

	mu      sync.Mutex
	x       *exchange // nil once the handler has returned
	stream  *stream   // nil while the response is held back
	flushed bool

	// These are set once the handler has returned.
	ending   adapter.Ending
	trailers []adapter.Field
}

// stream is a response that has started to flow.
type stream struct {
	lastByte []byte      // of a body whose length is declared
	unwatch  func() bool // stops the watch for a client that does not read

	// The watch cannot take the recorder's lock, which a stuck write holds.
	mu    sync.Mutex
	ended bool
}

func (rec *recorder) Header() http.Header { return rec.w.Header() }

// Unwrap lets http.ResponseController reach the deadlines.
func (rec *recorder) Unwrap() http.ResponseWriter { return rec.w }

// Hijack would let bytes bypass the record.
func (rec *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return nil, nil, fmt.Errorf("idemhttp: a protected request cannot be hijacked: %w", http.ErrNotSupported)
}

func (rec *recorder) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %v", status))
	}
	rec.mu.Lock()
	defer rec.mu.Unlock()
	switch {
	case rec.x == nil || rec.x.status != 0 || status == http.StatusSwitchingProtocols:
	case status < http.StatusOK:
		rec.w.WriteHeader(status)
	default:
		rec.start(status)
	}
}

func (rec *recorder) start(status int) {
	if rec.x.status != 0 {
		return
	}
	isEventStream := rec.x.recordHead(status, rec.w.Header())
	if isEventStream && httpsyntax.BodyAllowed(status) {
		rec.flow()
	}
}

func (rec *recorder) Write(part []byte) (int, error) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	x := rec.x
	if x == nil {
		return 0, errHandlerDone
	}
	rec.start(http.StatusOK)
	missing := x.missing()
	switch {
	case len(part) == 0:
		return 0, nil
	case !httpsyntax.BodyAllowed(x.status):
		return 0, http.ErrBodyNotAllowed
	case missing >= 0 && int64(len(part)) > missing:
		return 0, http.ErrContentLength
	}
	kept := x.recordBody(part)
	if !kept && rec.stream == nil {
		rec.flow()
		x.sendRecorded(rec.w)
	}
	if rec.stream != nil {
		flowing := part
		if int64(len(part)) == missing {
			flowing, rec.stream.lastByte = part[:len(part)-1], []byte{part[len(part)-1]}
		}
		x.send(rec.w, flowing)
	}
	return len(part), nil
}

func (rec *recorder) Flush() {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if rec.x == nil {
		return
	}
	rec.start(http.StatusOK)
	// With a declared length of zero, the headers are the end.
	rec.flushed = true
	if rec.stream != nil && (rec.x.missing() != 0 || rec.stream.lastByte != nil) {
		_ = http.NewResponseController(rec.w).Flush() // the client has gone
	}
}

func (rec *recorder) flow() {
	header := rec.w.Header()
	late := snapshot(nil, header)
	restore(header, rec.x.fields)
	rec.w.WriteHeader(rec.x.status)
	for _, field := range late { // trailers that have been set already
		header[field.Name] = field.Values
	}
	s := &stream{}
	rec.stream = s
	// When the work is cancelled, a handler that is stuck on its client must get free.
	s.unwatch = context.AfterFunc(rec.x.work, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.ended {
			_ = http.NewResponseController(rec.w).SetWriteDeadline(time.Now()) // not every writer has one
		}
	})
}

// detach ends the handler's access to the response.
func (rec *recorder) detach() {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.x = nil
	if s := rec.stream; s != nil {
		s.unwatch()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.ended = true
	}
}

// unchanged reports whether the header is as it was, and has nothing to do with trailers.
func unchanged(header http.Header, fields []adapter.Field) bool {
	return len(header) == len(fields) && !slices.ContainsFunc(fields, func(field adapter.Field) bool {
		return strings.HasPrefix(field.Name, "Trailer") || !slices.Equal(header[field.Name], field.Values)
	})
}

func trailersOf(header http.Header, frozen []adapter.Field) (trailers []adapter.Field) {
	var announced []string
	if i := slices.IndexFunc(frozen, func(field adapter.Field) bool { return field.Name == "Trailer" }); i >= 0 {
		announced = frozen[i].Values
	}
	for name, values := range header {
		if bare, prefixed := strings.CutPrefix(name, http.TrailerPrefix); prefixed || httpsyntax.HasToken(announced, name) {
			trailers = append(trailers, adapter.Field{Name: http.CanonicalHeaderKey(bare), Values: values})
		}
	}
	return trailers
}

// limitSlowClient ends the sending of a large response in time, unless the server has a limit of its own.
func limitSlowClient(w http.ResponseWriter, r *http.Request) {
	if server := serverOf(r); server != nil && server.WriteTimeout <= 0 {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(adapter.SlowClientTime)) // not every writer has one
	}
}

// finish sends what was held back.
func (rec *recorder) finish(x *exchange, r *http.Request) {
	if rec.ending != adapter.Answered { // middleware further out is going to answer
		return
	}
	trailers := slices.DeleteFunc(rec.trailers, func(field adapter.Field) bool { return field.Name == ReleaseHeader })
	if rec.stream != nil {
		x.send(rec.w, rec.stream.lastByte)
	} else {
		for _, trailer := range trailers { // keeps a short body from getting a length, which rules trailers out
			rec.w.Header()[http.TrailerPrefix+trailer.Name] = nil
		}
		rec.w.WriteHeader(x.status)
		if x.isLargeResponse() {
			limitSlowClient(rec.w, r)
		}
		x.sendRecorded(rec.w)
	}
	for _, trailer := range trailers {
		delete(rec.w.Header(), trailer.Name)
		rec.w.Header()[http.TrailerPrefix+trailer.Name] = trailer.Values
	}
}
