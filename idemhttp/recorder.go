package idemhttp

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/httpsyntax"
)

var errHandlerDone = errors.New("idemhttp: write after the handler returned")

// recorder is the handler's http.ResponseWriter. It holds a response back until the response is stored.
// An event stream, or a body too large to store, is sent as it is written, and only its end is held back.
//
// The recorder hides from the handler that the client has gone, because the handler's work must finish.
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

// stream is a response that is sent while the handler writes it.
type stream struct {
	lastByte []byte      // of a body whose length is declared
	unwatch  func() bool // stops the watch for a client that does not read

	// The callback that unwatch stops has its own mutex, because a stuck write holds the recorder's.
	mu    sync.Mutex
	ended bool
}

func (rec *recorder) Header() http.Header { return rec.w.Header() }

// Unwrap lets http.ResponseController reach the deadlines.
func (rec *recorder) Unwrap() http.ResponseWriter { return rec.w }

// Hijack always fails, because bytes written to the connection would not be recorded.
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
		rec.startStream()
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
		rec.startStream()
		x.sendRecorded(rec.w)
	}
	if rec.stream != nil {
		toSend := part
		if int64(len(part)) == missing {
			toSend, rec.stream.lastByte = part[:len(part)-1], []byte{part[len(part)-1]}
		}
		x.send(rec.w, toSend)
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
	// If the declared length is zero, the headers are the whole response, so they are not flushed before it is stored.
	rec.flushed = true
	if rec.stream != nil && (rec.x.missing() != 0 || rec.stream.lastByte != nil) {
		_ = http.NewResponseController(rec.w).Flush() // the client has gone
	}
}

// startStream sends the status and the headers without waiting for the response to be stored.
func (rec *recorder) startStream() {
	header := rec.w.Header()
	late := snapshot(nil, header)
	restore(header, rec.x.fields)
	rec.w.WriteHeader(rec.x.status)
	for _, field := range late { // trailers that have been set already
		header[field.Name] = field.Values
	}
	s := &stream{}
	rec.stream = s
	// When the work is cancelled, an expired deadline frees a handler that is stuck writing to its client.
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

// finish sends what was held back.
func (rec *recorder) finish(x *exchange, r *http.Request) {
	if rec.ending != adapter.Answered { // outer middleware is going to answer
		return
	}
	trailers := slices.DeleteFunc(rec.trailers, func(field adapter.Field) bool { return field.Name == ReleaseHeader })
	if rec.stream != nil {
		x.send(rec.w, rec.stream.lastByte)
	} else {
		for _, trailer := range trailers { // otherwise a short body would get a Content-Length, which rules trailers out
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
